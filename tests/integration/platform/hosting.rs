//! The example platform, which has only the restricted role and the API.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use super::roles::grant;
use crate::support::*;

#[tokio::test]
async fn one_customer_goes_from_sign_up_to_a_bill_and_deletion() {
    let mut world = World::new().await;
    world.use_keys(&[&new_key()]);
    grant(&world, "write").await;
    world.sql("alter role NAME login password 'own'").await;
    let address = format!("{NODE_IP}:0");
    let worker = world.worker(&[("TOWLINE_HTTP_ADDR", &address), ("TOWLINE_HTTP_TOKEN", "t0ken")]).await;
    let customer = &world.name;
    let hosting = async |command: &str, args: &[&str]| {
        let mut python = tokio::process::Command::new("/usr/bin/python3");
        python.arg(repository_file("examples/platform/hosting.py")).args([command, customer]).args(args).env_clear();
        python.env("DATABASE_URL", format!("postgres://{customer}:own@127.0.0.1:5432/{customer}?sslmode=disable"));
        python.env("TOWLINE_URL", &worker.url).env("TOWLINE_HTTP_TOKEN", "t0ken");
        let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(b"hunter2\n").await;
        Printed::from(tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect(command).unwrap())
    };
    let domain = format!("{customer}.test");

    assert_has(&hosting("sign-up", &["localhost/web:1"]).await.ok(), "started");
    world.sql("update towline.services set settle_seconds = 0").await;
    hosting("add-domain", &[&domain]).await.ok();
    hosting("deploy", &["localhost/web:2"]).await.ok();
    until_page(INGRESS, Some(&domain), "v2").await;

    assert_has(&hosting("suspend", &[]).await.ok(), "suspended the tenant");
    assert_has(&hosting("run", &["true"]).await.exits(1), "tenant_suspended");
    hosting("set-secret", &["PASSWORD"]).await.ok();
    assert_eq!(world.objects("pods", "").await, [Value::Null; 0]);
    hosting("resume", &[]).await.ok();
    until_page(INGRESS, Some(&domain), "v2").await;

    world.exec(customer, None, r"printf '\033[2Jit is %s\n' $PASSWORD > /proc/1/fd/1").await;
    until_true("the line is shown", async || hosting("logs", &[]).await.ok().contains(r"\x1b[2Jit is [secret]")).await;

    hosting("delete", &[]).await.ok();
    assert_eq!(world.namespace().await["code"], 404);
    let month = text(&world.value("select to_char(now() at time zone 'UTC', 'YYYY-MM')").await);
    let bill = hosting("bill", &[&month]).await.ok();
    let figures =
        Vec::from_iter(bill.lines().map(|line| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()));
    assert!(figures.len() == 5 && figures.iter().all(|figure| *figure > 0.0), "{bill}");
}
