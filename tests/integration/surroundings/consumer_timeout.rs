//! A stand-in for the consumer timeout of RabbitMQ 4.3, in front of the stack's broker.
//!
//! At that timeout the broker takes the messages back, turns to the next consumer, and sends `basic.cancel`. The
//! channel stays open.

use amq_protocol::{
    frame::{AMQPFrame, WriteContext, gen_frame, parse_frame},
    protocol::{AMQPClass, basic},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

use crate::support::*;

/// Returns its port. Each subscription to a task queue that there is by then times out when the token is cancelled.
async fn stand_in(timeout: CancellationToken) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let timeout = if timeout.is_cancelled() { CancellationToken::new() } else { timeout.clone() };
            tokio::spawn(carry(client, timeout));
        }
    });
    port
}

async fn carry(client: TcpStream, timeout: CancellationToken) -> std::io::Result<()> {
    let mut client = BufReader::new(client);
    let mut broker = BufReader::new(TcpStream::connect("127.0.0.1:5672").await?);
    let protocol_header = client.read_u64().await?;
    broker.write_u64(protocol_header).await?;
    let mut is_intake = false;
    let mut subscription = None;
    loop {
        tokio::select! {
            _ = client.fill_buf() => {
                let frame = read_frame(&mut client).await?;
                if let Some((_, basic::AMQPMethod::Consume(consume))) = basic_method(&frame) {
                    is_intake = consume.queue.as_str().ends_with(".tasks");
                }
                broker.write_all(&frame).await?;
            }
            _ = broker.fill_buf() => {
                let frame = read_frame(&mut broker).await?;
                if let Some((channel, basic::AMQPMethod::ConsumeOk(answer))) = basic_method(&frame) {
                    subscription = is_intake.then_some((channel, answer.consumer_tag));
                }
                client.write_all(&frame).await?;
            }
            () = timeout.cancelled(), if subscription.is_some() => {
                let (channel, consumer_tag) = subscription.take().unwrap();
                let cancel = frame_of(channel, basic::AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait: true }));
                let give_back = basic::Nack { delivery_tag: 0, multiple: true, requeue: true };
                client.write_all(&cancel).await?;
                broker.write_all(&[cancel, frame_of(channel, basic::AMQPMethod::Nack(give_back))].concat()).await?;
            }
        }
    }
}

async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Vec<u8>> {
    // These are its type, channel and size. One byte marks its end.
    let mut frame = vec![0; 7];
    from.read_exact(&mut frame).await?;
    frame.resize(7 + u32::from_be_bytes(*frame.last_chunk().unwrap()) as usize + 1, 0);
    from.read_exact(&mut frame[7..]).await?;
    Ok(frame)
}

fn basic_method(frame: &[u8]) -> Option<(u16, basic::AMQPMethod)> {
    match parse_frame(frame).ok()?.1 {
        AMQPFrame::Method(channel, AMQPClass::Basic(method)) => Some((channel, method)),
        _ => None,
    }
}

fn frame_of(channel: u16, method: basic::AMQPMethod) -> Vec<u8> {
    gen_frame(&AMQPFrame::Method(channel, AMQPClass::Basic(method)))(WriteContext::from(Vec::new())).unwrap().write
}

#[tokio::test]
async fn messages_that_a_timeout_has_taken_back_are_recorded_only_by_the_successor() {
    let (world, timeout) = (World::new().await, CancellationToken::new());
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    let url = format!("amqp://guest:guest@127.0.0.1:{}/%2f", stand_in(timeout.clone()).await);
    let worker = world.worker(&[("AMQP_URL", &url)]).await;
    let lock = world.begin("update towline.intake set subscription = subscription").await;
    let nameless = json!({"type": "start", "body": {"service_id": "web"}}).to_string();
    world.publish_all(&[(nameless.into_bytes(), Default::default())]).await;
    let is_held_up =
        format!("select count(*) > 0 from pg_stat_activity where {} = any(pg_blocking_pids(pid))", lock.pid);
    until_equal(async || world.value(&is_held_up).await, true).await;

    timeout.cancel();
    worker.until_logged("the broker has cancelled intake's subscription").await;
    lock.commit().await;
    world.run("stop", "web").await.is("succeeded");
    assert_eq!(world.column("select type from towline.tasks order by seq").await, ["start", "stop"]);
}
