use super::*;

#[tokio::test]
async fn logs_follows_all_pods_of_a_service_or_one_run() {
    let (world, journal) = (World::new().await, Journal::new().await);
    world.worker(&[]).await;
    let command = journal.command(r"printf '\033[2Jup %s\n' $PASSWORD; hold first; echo later; hold ever");
    let plugins = "plugins: [{id: side, image: localhost/pause:1,
                              command: [sh, -c, 'trap exit TERM; echo beside; sleep 999 & wait']}]";
    world
        .define(&format!("{{id: web, image: localhost/web:1, replicas: 2, command: {command}, {PASSWORD}, {plugins}}}"))
        .await;
    world.run("start", "web").await.is("succeeded");
    until_equal(async || journal.count("first"), 2).await;
    let pods = Vec::from_iter(world.objects("pods", "web").await.iter().map(name));
    let of_each = |line: &str| Vec::from_iter(pods.iter().map(|pod| format!("{pod} | {line}")));
    let first_lines = of_each("\\u{1b}[2Jup [secret]");
    assert_eq!(Vec::from_iter(world.cli("logs web").await.ok().lines()), first_lines);
    assert_eq!(Vec::from_iter(world.cli("logs web --plugin side").await.ok().lines()), of_each("beside"));
    assert_has(&world.cli("logs web --previous").await.exits(0), "no container that has been restarted");
    assert_has(&world.cli("logs nothing").await.exits(1), "no service, run or task has the id nothing");

    let mut following = Following::new(&world, ["logs", "web", "-f", "--tail", "1"]);
    let mut two_lines = async || {
        let mut lines = [following.line().await, following.line().await];
        lines.sort();
        lines
    };
    assert_eq!(two_lines().await, *first_lines);
    journal.open("first");
    assert_eq!(two_lines().await, *of_each("later"));

    // A pod that comes later is followed too, from its first line.
    let run = world.send_run("web", journal.command(r"printf 'a\tb\nbegun\n'; hold run; echo ended")).await;
    assert!(following.line().await.ends_with(" | a\tb"));
    assert!(following.line().await.ends_with(" | begun"));
    let mut of_run = Following::new(&world, ["logs", &run, "-f", "--tail", "1"]);
    assert!(of_run.line().await.ends_with(" | begun"));
    journal.open("run");
    assert!(of_run.line().await.ends_with(" | ended"));
    assert_eq!(of_run.end().await, (String::new(), 0));
    assert!(world.cli(&format!("logs {run} --tail 1")).await.ok().ends_with(" | ended\n"));

    journal.open("ever");
    until_true("a container has restarted", async || world.cli("logs web --previous").await.stdout.contains("later"))
        .await;
}
