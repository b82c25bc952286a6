//! The settings that describe a cluster are its own, and are on record.

use super::*;

#[tokio::test]
async fn commands_go_by_the_settings_of_each_clusters_workers() {
    let world = world_of_two().await;
    world.worker(&[("TOWLINE_INGRESS_CLASS", "traefik")]).await;
    let patch = world.write_file("patch.yaml", "spec: {enableServiceLinks: true}");
    let of_us = [GATEWAY[0], GATEWAY[1], ("TOWLINE_POD_PATCH_FILE", &patch)];
    worker_in_us(&world, &of_us).await;
    world.deploy(&near(&world, &routed("blog"))).await.ok();
    world.deploy(&far(&world, &routed("shop").replace("NAME", "shop.NAME"))).await.ok();
    assert_eq!(world.objects_in(First, "ingresses", "blog").await.len(), 1);
    assert_eq!(world.objects_in(Second, "httproutes", "shop").await.len(), 1);

    // What a command is given for one cluster says nothing of another.
    let in_us = [("KUBECONFIG", &*Second.kubeconfig()), ("TOWLINE_GATEWAY", "off")];
    let rendered = world.cli_with("render shop", &in_us, b"").await.ok();
    assert!(rendered.contains("kind: HTTPRoute") && rendered.contains("enableServiceLinks: true"), "{rendered}");
    assert_has(&world.cli("render blog").await.ok(), "ingressClassName: traefik");
    assert_has(&world.cli("render blog --ingress-class nginx").await.ok(), "ingressClassName: nginx");
    assert_eq!(world.cli_with("diff shop", &in_us, b"").await.ok(), world.cli("diff blog").await.ok());
    until_equal(async || world.doctors_faults().await.len(), 0).await;
    assert_has(&world.cli_with("doctor", &in_us, b"").await.ok(), "ok    gateway");

    let dissenter = worker_in_us(&world, &of_us[..2]).await;
    let finding = until_doctor_finds(&world, "agreement", "cluster us disagree on TOWLINE_POD_PATCH_FILE:").await;
    assert!(finding.contains(&dissenter.id) && !finding.contains("enableServiceLinks"), "{finding}");
}
