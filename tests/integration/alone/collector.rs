use crate::support::*;

#[tokio::test]
async fn a_stop_ends_without_the_garbage_collector() {
    let world = World::new().await;
    world.define(&format!("{{id: web, {WEB}}}, {{id: db, kind: stateful, {WEB}}}, {{id: orphan, {WEB}}}")).await;
    world.worker(&[]).await;
    let each = async |kind| {
        let run = async |service| _ = world.run(kind, service).await.is("succeeded");
        tokio::join!(run("web"), run("db"), run("orphan"));
    };
    each("start").await;
    stack(&["pause", "controller-manager"]).await;
    let during = std::panic::AssertUnwindSafe(async {
        world.kubectl("delete deployment orphan").await;
        until_equal(async || world.status("orphan").await, "some_abnormal").await;
        each("stop").await;
        assert_eq!(world.inventory("").await, ["services"; 3]);
        assert!(world.objects("replicasets", "").await.is_empty());
    });
    let result = futures::FutureExt::catch_unwind(during).await;
    stack(&["resume", "controller-manager"]).await;
    result.unwrap();
}
