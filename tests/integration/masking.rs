//! What an app prints of a secret is masked wherever Towline quotes it. The rules have unit tests of their own.

use crate::support::*;

#[tokio::test]
async fn the_parts_of_a_secret_are_masked_and_ordinary_words_are_not() {
    let mut world = World::new().await;
    world.use_keys(&[&new_key()]);
    let worker = world.worker(&[]).await;
    let script = r#"echo "$URL $DB_URL" | sed "s/[:@]/ /g"; sed "s/[=:]/ /" /etc/env /etc/app.json
                    printf %s "$URL" | cut -d: -f3 | cut -d@ -f1 | tr -d "\n" | base64; echo the end; exit 1"#;
    let services = json!([
        {"id": "db", "image": "localhost/pause:1", "min_ready_seconds": 0, "env": [
            {"name": "PW", "value": "hunter-imported", "secret": true},
            {"name": "DB_URL", "value": "app:${PW}:db", "scope": "outer"}]},
        {"id": "web", "image": "localhost/web:1", "command": ["sh", "-c", script], "depends_on": ["db"],
         "env": [{"name": "URL", "value": "postgres://app:hunter-url@db/shop", "secret": true}],
         "config_files": [
            {"path": "/etc/env", "content": "MODE=production\nDB_PASSWORD=hunter-env\n", "secret": true},
            {"path": "/etc/app.json", "content": "{\"api_key\": \"hunter-json\"}\n", "secret": true}]},
    ]);
    let mut shown =
        world.deploy(&json!({"tenant": {"id": world.name}, "services": services}).to_string()).await.exits(1);
    let command = json!({"service_id": "web", "command": ["sh", "-c", script]});
    let run_task = world.run_with("run", command).await.says("the end");
    assert_has(&world.value("select to_jsonb(r)::text from towline.runs r").await.to_string(), "MODE production");

    for page in ["services/web".to_owned(), format!("tasks/{}", run_task.id), format!("api/v1/tasks/{}", run_task.id)] {
        let (status, body) = get(&format!("{}/{page}", worker.url), None).await;
        assert_eq!(status, 200, "{page}");
        shown += &body;
    }
    shown += &run("pg_dump", &[&world.env["DATABASE_URL"]]).await;
    shown += &world.logs();
    // The second is the beginning of the first in base64.
    for secret in ["hunter", "aHVudGVy"] {
        assert_eq!(Vec::from_iter(shown.lines().filter(|line| line.contains(secret))), [""; 0]);
    }
}
