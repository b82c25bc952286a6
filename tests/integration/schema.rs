//! The tables: how they are documented, and what a new column takes.

use crate::support::*;

#[tokio::test]
async fn the_documented_schema_is_current() {
    let world = World::new().await;
    let migrated = run(repository_file("scripts/dump-schema"), &[&world.name]).await;
    let documented = std::fs::read_to_string(repository_file("docs/schema.sql")).unwrap();
    let difference = similar::TextDiff::from_lines(&documented, &migrated).unified_diff().to_string();
    assert!(documented == migrated, "{difference}\ndocs/schema.sql is stale: run scripts/prepare-sql to renew it");
}

#[tokio::test]
async fn a_new_column_is_written_and_read_with_no_change_to_any_function() {
    let world = World::new().await;
    let places = [
        ("services", ""),
        ("env", "/env/0"),
        ("config_files", "/config_files/0"),
        ("volumes", "/volumes/0"),
        ("tolerations", "/tolerations/0"),
        ("probes", "/probes/readiness"),
        ("autoscaling", "/autoscale"),
        ("plugins", "/plugins/0"),
        ("plugin_env", "/plugins/0/env/0"),
        ("ports", "/ports/0"),
        ("http_rules", "/http_rules/0"),
        ("tcp_rules", "/tcp_rules/0"),
        ("endpoints", "/endpoints/0"),
    ];
    let mut service = json!({
        "id": "web", "image": "a", "env": [{"name": "A"}], "config_files": [{"path": "/a", "content": "a"}],
        "volumes": [{"name": "v", "path": "/v"}], "tolerations": [{"key": "a"}],
        "probes": {"readiness": {"tcp": true}}, "plugins": [{"id": "p", "image": "a", "env": [{"name": "A"}]}],
        "ports": [{"port": 80}], "http_rules": [{"domain": "a.test"}], "tcp_rules": [{"port": 80}],
        "endpoints": [{"address": "192.0.2.1"}], "autoscale": {"max": 2, "cpu_percent": 9},
    });
    for (table, place) in places {
        world.sql(&format!("alter table towline.{table} add column novel text")).await;
        service.pointer_mut(place).unwrap()["novel"] = table.into();
    }
    world.sql(&format!("select towline.define('{}')", json!({"services": [service]}))).await;
    let read = world.value("select definition from towline.definition_parts('{web}', '{pod,network}')").await;
    for (table, place) in places {
        assert_eq!(read.pointer(place).unwrap()["novel"], table);
    }
}
