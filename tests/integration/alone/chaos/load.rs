//! The services, and the random tasks and changes to their definitions.

use fastrand::Rng;

use crate::support::{journal::Journal, *};

/// So many of the services have pods. The others have objects only, which keeps a long run short.
const WITH_PODS: usize = 2;
/// This one has a release command.
const MIGRATING: usize = 1;
/// So many, at the end, belong to a second tenant. Only that one gets tasks of a tenant's own.
const OF_SMALL_TENANT: usize = 2;

/// Each type, and how often it is drawn.
const KINDS: [(&str, usize); 21] = [
    ("start", 8),
    ("rolling_upgrade", 10),
    ("restart", 4),
    ("stop", 6),
    ("service_gc", 3),
    ("horizontal_scaling", 3),
    ("vertical_scaling", 3),
    ("apply_rule", 3),
    ("apply_plugin_config", 3),
    ("apply_env", 2),
    ("refreshhpa", 2),
    ("rollback", 3),
    ("converge", 2),
    ("run", 2),
    ("group_start", 1),
    ("group_stop", 1),
    ("group_upgrade", 1),
    ("group_converge", 1),
    ("apply_registry_auth_secret", 1),
    ("apply_tenant", 1),
    ("delete_tenant", 1),
];

pub struct Published {
    pub id: String,
    pub kind: &'static str,
    /// Those whose lines it stands in.
    pub services: Vec<usize>,
    /// Upgrades and restarts set the pod's host name, which shows which of them came last. A `run` writes it to
    /// the journal.
    pub hostname: String,
}

pub async fn define(world: &World, journal: &Journal, services: usize) {
    let service = |at: usize| {
        let parts = "config_files: [{path: /a, content: a}], env: [{name: A, secret: true}], memory: 32,
                     settle_seconds: 2, plugins: [{id: p, image: localhost/pause:1, config: 0}]";
        let autoscale = if at == 0 { "{max: 2, memory_percent: 90}" } else { "null" };
        let replicas = usize::from(at < WITH_PODS);
        let rules = format!("[{{domain: s{at}.NAME.test}}]");
        let migration = if at == MIGRATING { journal.command("note migration") } else { Value::Null };
        let own =
            format!("replicas: {replicas}, autoscale: {autoscale}, http_rules: {rules}, release_command: {migration}");
        format!("{{id: s{at}, {WEB}, {own}, {parts}}}")
    };
    let list = |range: std::ops::Range<usize>| Vec::from_iter(range.map(service)).join(",");
    let split = services - OF_SMALL_TENANT;
    let large = world.file(&list(0..split)).replacen(&world.name, &format!("{}-large", world.name), 1);
    world.define_file(&large).await.ok();
    world.define_file(&world.file_of("isolated: true", &list(split..services))).await.ok();
    // Towline then leaves the namespace standing, which spares each `delete_tenant` many seconds.
    world.create_namespace(json!({})).await;
    world.listen(Some("#")).await;
}

/// Changes a part of some definitions. It does nothing while the database is down.
pub async fn change_definitions(world: &World, services: usize, random: &mut Rng) {
    let ids = Vec::from_iter((0..services / 4).map(|_| format!("'s{}'", random.usize(..services)))).join(",");
    let number = random.u32(..1000);
    let change = match random.u8(..6) {
        0 => format!("update towline.services set memory = 32 + {number} % 8 where id in ({ids})"),
        1 => format!("update towline.env set value = '{number}' where service_id in ({ids})"),
        2 => format!("update towline.http_rules set path = '/{number}' where service_id in ({ids})"),
        3 => format!("update towline.plugins set config = '{number}' where service_id in ({ids})"),
        4 => format!("update towline.services set replicas = 1 + {number} % 2 where id = 's1'"),
        _ => format!("update towline.autoscaling set max = 2 + {number} % 3"),
    };
    _ = tokio::time::timeout(std::time::Duration::from_millis(200), world.try_sql(&change)).await;
}

fn draw(services: usize, random: &mut Rng) -> Published {
    let kinds = Vec::from_iter(KINDS.iter().flat_map(|&(kind, weight)| vec![kind; weight]));
    let kind = kinds[random.usize(..kinds.len())];
    // Tasks that wait for pods are slow, so those services get fewer.
    let has_pods = random.usize(..services * 2) == 0;
    let service = if has_pods { random.usize(..WITH_PODS) } else { random.usize(WITH_PODS..services) };
    let services = match kind {
        "apply_registry_auth_secret" | "apply_tenant" | "delete_tenant" => {
            Vec::from_iter(services - OF_SMALL_TENANT..services)
        }
        _ if kind.starts_with("group") && service + 1 < services => vec![service, service + 1],
        _ => vec![service],
    };
    Published { id: String::new(), kind, services, hostname: format!("h{}", random.u32(..)) }
}

fn body(world: &World, journal: &Journal, task: &Published) -> Value {
    let sets_hostname = matches!(task.kind, "rolling_upgrade" | "restart" | "group_upgrade");
    let configs = sets_hostname.then(|| json!({"hostname": task.hostname}));
    let of = |service: &usize| json!({"service_id": format!("s{service}"), "configs": configs});
    match task.kind {
        "apply_registry_auth_secret" | "apply_tenant" | "delete_tenant" => {
            json!({"tenant_id": world.name, "domain": "r.test", "username": "u", "password": task.hostname})
        }
        kind if kind.starts_with("group") => json!({"services": Vec::from_iter(task.services.iter().map(of))}),
        "run" => {
            let command = journal.command(&format!("note {}", task.hostname));
            json!({"service_id": format!("s{}", task.services[0]), "command": command})
        }
        _ => of(&task.services[0]),
    }
}

pub async fn publish(
    world: &World,
    journal: &Journal,
    count: usize,
    services: usize,
    random: &mut Rng,
) -> Vec<Published> {
    let mut tasks = Vec::from_iter((0..count).map(|_| draw(services, random)));
    let ids = world.send_all(Vec::from_iter(tasks.iter().map(|task| (task.kind, body(world, journal, task))))).await;
    for (task, id) in tasks.iter_mut().zip(ids) {
        task.id = id;
    }
    tasks
}
