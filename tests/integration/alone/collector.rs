use crate::support::*;

#[tokio::test]
async fn no_task_depends_on_the_garbage_collector() {
    let world = World::new().await;
    let services = ["web", "db, kind: stateful", "orphan", "tried", "leaving"].map(|id| format!("{{id: {id}, {WEB}}}"));
    world.define(&services.join(", ")).await;
    world.worker(&[]).await;
    world.run_with("group_start", json!({"tenant_id": world.name})).await.is("succeeded");
    world.sql("update towline.services set image = 'localhost/web:2' where id = 'tried'").await;
    let stable_pod = world.pod_uids("tried").await;
    world.run_with("canary", json!({"service_id": "tried", "weight": 0})).await.is("succeeded");

    let stop = async |service| {
        world.run("stop", service).await.is("succeeded");
        assert_eq!(world.inventory(service).await, ["services"]);
        assert!(world.objects("replicasets", service).await.is_empty());
    };
    let stop_an_orphan = async {
        world.kubectl("delete deployment orphan").await;
        until_equal(async || world.status("orphan").await, "some_abnormal").await;
        stop("orphan").await;
    };
    let abort = async {
        let outcome = world.run("abort", "tried").await.is("succeeded");
        assert_eq!(world.inventory("tried").await, ["deployments", "pods", "services"], "{outcome:?}");
        assert_eq!((world.pod_uids("tried").await, world.objects("replicasets", "tried").await.len()), (stable_pod, 1));
    };
    let make_anew = async {
        let uid = async || world.objects("deployments", "leaving").await.pop().map(|it| it["metadata"]["uid"].clone());
        let old = uid().await;
        world.kubectl("delete deployment leaving --cascade=foreground --wait=false").await;
        let seen = "select name from towline.resources where data -> 'metadata' ? 'deletionTimestamp'";
        until_true("the worker has seen that", async || world.column(seen).await.contains(&"leaving".into())).await;
        let task = world.send("converge", "leaving").await;
        until_true("there is a new Deployment", async || ![None, old.clone()].contains(&uid().await)).await;
        assert!(world.pod_uids("leaving").await.is_empty());
        task
    };

    stack(&["pause", "controller-manager"]).await;
    let during = async { tokio::join!(stop("web"), stop("db"), stop_an_orphan, abort, make_anew) };
    let result = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(during)).await;
    stack(&["resume", "controller-manager"]).await;
    let (.., converge) = result.unwrap();
    world.outcome(&converge).await.is("succeeded");
}
