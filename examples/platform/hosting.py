"""A small hosting platform on Towline: python3 hosting.py COMMAND CUSTOMER [ARGUMENT...]

It has only a role that may write (DATABASE_URL) and the workers' API (TOWLINE_URL, TOWLINE_HTTP_TOKEN).
A customer is a tenant, with one service of the same id.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import psycopg
from psycopg.types.json import Jsonb

# In cents, for an hour of one.
PRICES = {"pod_seconds": 0.1, "cpu_seconds": 4.0, "memory_gib_seconds": 0.5, "storage_gib_seconds": 0.02}

db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def enqueue(task_type: str, **body: object) -> str:
    [(task,)] = db.execute("select towline.enqueue(%s, %s)", [task_type, Jsonb(body)])
    return str(task)


def wait(task: str) -> None:
    """Shows a task's progress, and exits if it doesn't end well."""
    said = None
    while True:
        query = "select state, code, message, finished_at from towline.task_status where id = %s"
        [(state, code, message, finished_at)] = db.execute(query, [task])
        if finished_at and state not in ("succeeded", "skipped"):
            sys.exit(f"{code}: {message}")
        if message != said:
            print(said := message)
        if finished_at:
            return
        time.sleep(0.2)


def sign_up(customer: str, image: str) -> None:
    service = {
        "id": customer,
        "image": image,
        "cpu": "100m",
        "memory": "64Mi",
        "ports": [{"port": 8080, "outer": True}],
        "volumes": [{"name": "data", "path": "/data", "size": "1Gi"}],
    }
    # The definition and the task exist together, or not at all.
    with db.transaction():
        db.execute("select towline.define(%s)", [Jsonb({"tenant": {"id": customer}, "services": [service]})])
        task = enqueue("start", service_id=customer)
    wait(task)


def deploy(customer: str, image: str) -> None:
    with db.transaction():
        db.execute("update towline.services set image = %s where id = %s", [image, customer])
        task = enqueue("rolling_upgrade", service_id=customer)
    wait(task)


def add_domain(customer: str, domain: str) -> None:
    with db.transaction():
        db.execute(
            "insert into towline.http_rules (service_id, domain, port) values (%s, %s, 8080)", [customer, domain]
        )
        task = enqueue("apply_rule", service_id=customer)
    wait(task)


def set_secret(customer: str, name: str) -> None:
    with db.transaction():
        db.execute("select towline.set_env(%s, %s, %s, secret => true)", [customer, name, sys.stdin.read().strip()])
        task = enqueue("apply_env", service_id=customer)
    wait(task)


def run(customer: str, *command: str) -> None:
    wait(enqueue("run", service_id=customer, command=command))


def logs(customer: str) -> None:
    url = f"{os.environ['TOWLINE_URL']}/api/v1/services/{quote(customer, safe='')}/logs?tail=100"
    with urlopen(Request(url, headers={"Authorization": f"Bearer {os.environ['TOWLINE_HTTP_TOKEN']}"})) as lines:
        for entry in map(json.loads, lines):
            # A pod's line may hold anything, and this keeps it from driving the terminal.
            print(ascii(entry.get("line", entry.get("notice")))[1:-1])


def suspend(customer: str) -> None:
    wait(enqueue("suspend_tenant", tenant_id=customer))


def resume(customer: str) -> None:
    wait(enqueue("resume_tenant", tenant_id=customer))


def bill(customer: str, month: str) -> None:
    query = """select to_jsonb(used) from (values (%s::timestamp)) month (start),
                   towline.usage(start at time zone 'UTC', (start + interval '1 month') at time zone 'UTC') used
               where tenant_id = %s"""
    total = 0.0
    for (used,) in db.execute(query, [f"{month}-01", customer]):
        for measure, price in PRICES.items():
            total += (cents := used[measure] / 3600 * price)
            print(f"{measure:20} {used[measure]:14.1f} {cents:12.4f}")
    print(f"{'cents':35} {total:12.4f}")


def delete(customer: str) -> None:
    with db.transaction():
        db.execute("delete from towline.tenants where id = %s", [customer])
        task = enqueue("delete_tenant", tenant_id=customer)
    wait(task)


COMMANDS: list[Callable[..., None]] = [
    sign_up,
    deploy,
    add_domain,
    set_secret,
    run,
    logs,
    suspend,
    resume,
    bill,
    delete,
]

if __name__ == "__main__":
    commands = {command.__name__.replace("_", "-"): command for command in COMMANDS}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(f"{__doc__}\nCommands: {', '.join(commands)}")
    try:
        commands[sys.argv[1]](*sys.argv[2:])
    except HTTPError as error:
        sys.exit(json.load(error)["error"])
