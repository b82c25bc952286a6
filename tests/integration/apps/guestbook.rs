//! A real program with a real PostgreSQL, both in images that are made of the stack's own packages.
//!
//! The guestbook's web process stores each entry, and its worker approves them. Version 2 needs a column that its
//! migration adds. Version 3 migrates too, and its worker names a column that nobody has added.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use super::*;
use crate::support::{images::Blob, registry::Registry};

struct Version {
    migration: &'static str,
    insert: &'static str,
    approve: &'static str,
}

const VERSIONS: [Version; 3] = [
    Version {
        migration: "create table entries (id integer primary key, is_approved boolean not null default false)",
        insert: "insert into entries (id) values (:id)",
        approve: "update entries set is_approved = true where not is_approved",
    },
    Version {
        migration: "alter table entries add mood text, add approved_at timestamptz",
        insert: "insert into entries (id, mood) values (:id, 'glad')",
        approve: "update entries set is_approved = true, approved_at = now() where not is_approved",
    },
    Version {
        migration: "alter table entries add stars integer",
        insert: "insert into entries (id, stars) values (:id, 5)",
        approve: "update entries set is_approved = true, approved_by = 'me' where not is_approved",
    },
];

const PSQL: &str = r#"psql "$DATABASE_URL" -qX -v ON_ERROR_STOP=1"#;

/// PostgreSQL's programs with their libraries, at the paths that they have on this machine.
async fn postgres_layer(world: &World) -> (Blob, String) {
    let home = Path::new(&stack_setting("TOWLINE_STACK_HOME")).join("services").display().to_string();
    let programs = ["bin/postgres", "bin/initdb", "bin/psql", "lib/plpgsql.so", "lib/dict_snowball.so"];
    let mut files = BTreeSet::from(programs.map(|program| format!("{home}/{program}")));
    let libraries = run("ldd", &Vec::from_iter(files.iter().map(String::as_str))).await;
    let paths = libraries.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    files.extend(paths.map(|path| path.replace("/bin/../", "/").replace("./", "")));
    for entry in std::fs::read_dir(format!("{home}/share")).unwrap().map(Result::unwrap) {
        if entry.path().is_file()
            || ["extension", "timezonesets", "tsearch_data", "zoneinfo"].iter().any(|it| entry.file_name() == *it)
        {
            files.insert(entry.path().display().to_string());
        }
    }
    let files = Vec::from_iter(files.iter().map(|file| &file[1..]));
    (layer(world, "/", &files).await, format!("{home}/bin"))
}

async fn layer(world: &World, root: &str, files: &[&str]) -> Blob {
    let archive = world.folder.join("layer.tar").display().to_string();
    run("tar", &[&["-chf", &archive, "--mode=a+rX", "--hard-dereference", "-C", root], files].concat()).await;
    Blob::layer(std::fs::read(archive).unwrap())
}

async fn program_layer(world: &World, number: usize, bin: &str) -> Blob {
    let Version { migration, insert, approve } = VERSIONS[number - 1];
    let serve = format!(
        "if echo \"{insert}\" | {PSQL} -v id=\"$QUERY_STRING\"; then printf 'Status: 200\\r\\n\\r\\nv{number}'
         else printf 'Status: 500\\r\\n\\r\\n'; fi"
    );
    let work = format!("trap 'exit 0' TERM; while {PSQL} -c \"{approve}\"; do sleep 1; done; exit 1");
    let scripts = [("migrate", format!("{PSQL} -c \"{migration}\"")), ("work", work), ("cgi-bin/sign", serve)];
    let app = world.folder.join("app");
    std::fs::create_dir_all(app.join("cgi-bin")).unwrap();
    for (name, script) in scripts {
        std::fs::write(app.join(name), format!("#!/bin/sh\nPATH={bin}:/bin\n{script}\n")).unwrap();
    }
    run("chmod", &["-R", "a+x", &app.display().to_string()]).await;
    layer(world, &world.folder.display().to_string(), &["app"]).await
}

fn file(world: &World, registry: &Registry, number: usize, bin: &str) -> String {
    let database = format!(
        "export PGDATA=/data/pg; chown postgres /data
         [ -d $PGDATA ] || su postgres -c '{bin}/initdb --no-sync && echo host all all all trust >>$PGDATA/pg_hba.conf'
         exec su postgres -c 'exec {bin}/postgres -h 0.0.0.0 -c shared_buffers=8MB -c jit=off'"
    );
    let image = registry.image(&format!("guestbook:{number}"));
    let member = json!({"app": "guestbook", "image": image, "depends_on": ["db"], "release_command": ["/app/migrate"],
                        "settle_seconds": 2});
    let with = |own: Value| {
        let mut service = member.clone();
        service.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        service
    };
    let url = json!({"name": "DATABASE_URL", "value": "postgres://postgres@${DB_HOST}:${DB_PORT}", "secret": true});
    let services = [
        json!({"id": "db", "kind": "stateful", "image": registry.image("postgres:1"), "command": ["sh", "-c", database],
               "settle_seconds": 0, "ports": [{"port": 5432, "alias": "DB"}],
               "volumes": [{"name": "data", "path": "/data", "size": "100Mi"}],
               "config_files": [{"path": "/etc/passwd", "content": "postgres:x:70:70::/tmp:/bin/sh\n"}]}),
        with(json!({"id": "web", "replicas": 2, "ports": [{"port": 8080, "outer": true}],
                    "http_rules": [{"domain": format!("{}.test", world.name)}]})),
        with(json!({"id": "worker", "command": ["/app/work"], "min_ready_seconds": 1})),
    ];
    json!({"tenant": {"id": world.name}, "apps": [{"id": "guestbook", "env": [url]}], "services": services}).to_string()
}

#[tokio::test]
async fn under_load_a_migration_a_failed_release_and_a_rollback_lose_no_request_and_no_row() {
    let mut world = World::new().await;
    let registry = Registry::listed(&mut world).await;
    world.worker(&[]).await;
    let (postgres, bin) = postgres_layer(&world).await;
    registry.push_with("postgres:1", "", std::slice::from_ref(&postgres));
    for number in 1..=VERSIONS.len() {
        let layers = [postgres.clone(), program_layer(&world, number, &bin).await];
        registry.push_with(
            &format!("guestbook:{number}"),
            "trap 'exit 0' TERM; httpd -f -p 8080 -h /app & wait",
            &layers,
        );
    }
    let deploy = async |number| release(&world, &file(&world, &registry, number, &bin)).await;
    let domain = format!("{}.test", world.name);
    let sign = async |id: u32| get(&format!("{INGRESS}/cgi-bin/sign?{id}"), Some(&domain)).await;
    deploy(1).await.is("succeeded");
    until_true("the first entry is stored", async || sign(0).await.0 == 200).await;

    let signed = AtomicU32::new(0);
    let load = async || {
        // Each request starts a psql, and the cores are shared with other tests.
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        sign(signed.fetch_add(1, Relaxed) + 1).await
    };
    let releases = async {
        deploy(2).await.is("succeeded");
        let failed = deploy(3).await.is("failed/members_failed").says("column \"approved_by\"");
        failed.says(&format!("now all members run {}", registry.image("guestbook:2")));
        let body = json!({"tenant_id": world.name, "app": "guestbook", "release": 1});
        let rolled_back = world.run_with("group_rollback", body).await.is("succeeded");
        rolled_back.says(&format!("all members run {}", registry.image("guestbook:1")));
    };
    let answers = under_requests(load, releases).await;
    assert_all_served(&answers);
    assert!(answers.iter().any(|(_, page)| page == "v2") && answers.last().unwrap().1 == "v1", "{answers:?}");

    let count =
        format!("{bin}/psql -h 127.0.0.1 -U postgres -qAtc 'select count(*), bool_and(is_approved) from entries'");
    let rows = async || world.exec("db", None, &count).await.trim().to_owned();
    until_equal(rows, format!("{}|t", answers.len() + 1)).await;
    assert_eq!(world.column("select state from towline.runs").await, ["succeeded"; 3]);
}
