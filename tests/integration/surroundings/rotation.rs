//! Credentials that change while a worker runs.

use crate::support::*;

#[tokio::test]
async fn rotated_passwords_and_tokens_are_taken_up_without_a_restart() {
    let world = World::new().await;
    let user = &world.name;
    world.define(&format!("{{id: web, {IDLE}}}")).await;
    world.sql("create role NAME superuser login password 'hunter1'").await;
    rabbitmqctl(&["add_user", user, "hunter1"]).await;
    rabbitmqctl(&["set_permissions", user, ".*", ".*", ".*"]).await;
    let file = world.write_file("password", "hunter1\n");
    let env = [
        ("DATABASE_URL", &*format!("postgres://{user}@127.0.0.1/{user}")),
        ("AMQP_URL", &format!("amqp://{user}@127.0.0.1/%2f")),
        ("TOWLINE_DATABASE_PASSWORD_FILE", &file),
        ("TOWLINE_AMQP_PASSWORD_FILE", &file),
        ("TOWLINE_HTTP_TOKEN_FILE", &file),
    ];
    let worker = world.worker(&env).await;
    let status_with = async |token| {
        let request = http_client().build().unwrap().get(format!("{}/api/v1/workers", worker.url));
        answer_to(request.bearer_auth(token)).await.0
    };
    assert_eq!(status_with("hunter1").await, 200);

    rabbitmqctl(&["change_password", user, "hunter2"]).await;
    rabbitmqctl(&["close_all_user_connections", user, "rotated"]).await;
    worker.until_lacking("ACCESS").await;
    world.sql("alter role NAME password 'hunter2'").await;
    world.sql("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'NAME'").await;
    worker.until_lacking("password authentication failed").await;

    world.write_file("password", "hunter2\n");
    world.run("start", "web").await.is("succeeded");
    worker.until_ready().await;
    assert_eq!(status_with("hunter1").await, 401);
    until_equal(async || status_with("hunter2").await, 200).await;
    assert!(!world.logs().contains("hunter"));
}
