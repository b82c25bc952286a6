// Starts a service and waits for the outcome. With Node.js 22.18 or later, after `npm install`:
// AMQP_URL=amqp://... node publish.ts SERVICE

import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import process from "node:process";

import { connect, type ConsumeMessage } from "amqplib";

interface Outcome {
  state: string;
  code: string | null;
  message: string;
}

async function start(url: string, serviceId: string): Promise<Outcome> {
  const queue = `${process.env.TOWLINE_POOL ?? "towline"}.tasks`;
  const connection = await connect(url);
  try {
    const channel = await connection.createConfirmChannel();
    const reply = new Promise<ConsumeMessage | null>((resolve, reject) => {
      channel.on("error", reject);
      channel.on("close", () => reject(new Error("the broker closed the channel")));
      channel.on("return", () => reject(new Error(`there is no queue ${queue}`)));
      channel.on("reply", resolve);
    });
    // Whichever call fails below has the same error.
    reply.catch(() => {});

    await channel.checkQueue(queue); // Towline declares it; a publisher only checks.
    const replies = await channel.assertQueue("", { exclusive: true });
    await channel.consume(replies.queue, (message) => channel.emit("reply", message), { noAck: true });

    // With an id, it is safe to publish again after an error: the task still runs once.
    const task = { id: randomUUID(), type: "start", body: { service_id: serviceId } };
    const options = { persistent: true, mandatory: true, replyTo: replies.queue };
    channel.sendToQueue(queue, Buffer.from(JSON.stringify(task)), options);
    await channel.waitForConfirms(); // This throws unless the broker has the task.

    const message = await reply;
    if (!message) throw new Error("the queue for the reply was deleted");
    return JSON.parse(message.content.toString());
  } finally {
    await connection.close();
  }
}

const url = process.env.AMQP_URL;
const serviceId = process.argv[2];
if (!url || !serviceId) throw new Error("usage: AMQP_URL=amqp://... node publish.ts SERVICE");
const outcome = await start(url, serviceId);
console.log(`${outcome.state}: ${outcome.message}`);
process.exitCode = ["succeeded", "skipped"].includes(outcome.state) ? 0 : 1;
