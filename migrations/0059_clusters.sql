-- Several clusters on one database. Rows name their cluster by a number, so that its id can change, and need not be
-- known here. All that there is belongs to the cluster of the number 1.

create table towline.cluster_records (
    number integer generated always as identity primary key,
    id text,
    uid text,
    version bigint not null default 0,
    epoch bigint not null default 0,
    replaced_at timestamptz,
    is_compared boolean not null default true,
    compared_in_term bigint,
    seen_at timestamptz,
    heard_at timestamptz not null default now(),
    heard_since timestamptz not null default now(),
    settings jsonb not null default '{}',
    removed_at timestamptz
);
create unique index one_cluster_an_id on towline.cluster_records (id) where removed_at is null;
create unique index one_id_a_cluster on towline.cluster_records (uid) where removed_at is null;
comment on table towline.cluster_records is 'Every cluster that the pool has had. Read the view towline.clusters.';
comment on column towline.cluster_records.id is 'Null until the pool''s first worker has named it.';
comment on column towline.cluster_records.uid is 'Of the namespace kube-system.';
comment on column towline.cluster_records.version is 'The highest resource version that a list of namespaces has had.';
comment on column towline.cluster_records.epoch is 'Changes whenever the cluster is found to be replaced.';
comment on column towline.cluster_records.is_compared is
    'False from a restore until what the cluster has beyond it is on record.';
comment on column towline.cluster_records.compared_in_term is
    'The last term in which the mirror''s leader made that comparison.';
comment on column towline.cluster_records.seen_at is 'When one of its workers last reached it.';
comment on column towline.cluster_records.heard_at is 'When one of its workers last reached the database.';
comment on column towline.cluster_records.heard_since is 'The end of the last spell in which none did.';
comment on column towline.cluster_records.settings is 'Those that describe it, as its newest worker has them.';

insert into towline.cluster_records (id, uid, version, epoch, replaced_at, is_compared, compared_in_term)
select (select cluster_id from towline.resources order by updated_at desc limit 1),
       cluster_uid, cluster_version, cluster_epoch, replaced_at, is_compared, compared_in_term
from towline.continuity;
delete from towline.resources where cluster_id <> (select id from towline.cluster_records);

update towline.tasks set is_cancelled_by_restore = true
where finished_at is null and (select cancels_tasks from towline.continuity);
comment on column towline.tasks.is_cancelled_by_restore is
    'A restore has brought it back. The comparison with its cluster ends it.';

alter table towline.cluster_witnesses add column cluster_number integer not null default 1, add column cluster_uid text;
update towline.cluster_witnesses set cluster_uid = (select cluster_uid from towline.continuity);

alter table towline.continuity
    drop column cluster_uid, drop column cluster_version, drop column cluster_epoch, drop column replaced_at,
    drop column is_compared, drop column compared_in_term, drop column cancels_tasks, drop column beating_since;
comment on table towline.continuity is 'By which workers tell that the database was restored.';

alter table towline.tenants
    add column cluster text, add column cluster_number integer not null default 1,
    drop constraint tenants_namespace_key, add constraint tenants_namespace_key unique (namespace, cluster_number);
comment on table towline.tenants is 'Owners of services. Each has one namespace of one cluster to itself.';
comment on column towline.tenants.cluster is 'The id of its cluster. Null: the pool''s first.';
comment on column towline.tenants.cluster_number is 'Towline sets it.';

create table towline.moved_tenants (
    id bigint generated always as identity primary key,
    tenant_id text collate "C" not null
);
comment on table towline.moved_tenants is 'Tenants that have changed their cluster, until their tasks have followed.';

create table towline.strays (
    cluster_number integer,
    service_id text collate "C",
    tenant_id text collate "C" not null,
    namespace text not null,
    primary key (service_id, cluster_number)
);
comment on table towline.strays is
    'Services whose objects a restored database has found in a cluster, while it has their tenant in another.';

create table towline.stray_marks (
    cluster_number integer,
    namespace text,
    tenant_id text collate "C" not null,
    primary key (cluster_number, namespace)
);
comment on table towline.stray_marks is 'The marks of suspensions that it has found likewise, which go as those end.';

alter table towline.tasks
    add column cluster_number integer default 1, add column runs_in integer not null default 1;
comment on column towline.tasks.cluster_number is 'Null if its tenant is unknown, or its members are in several.';
comment on column towline.tasks.runs_in is 'The number of the cluster whose workers may claim it.';

drop index towline.tasks_runnable, towline.tasks_under_way;
create index tasks_runnable on towline.tasks (runs_in, coalesce(tenant_id, ''), runnable_at)
    where state = 'queued' and runnable_at is not null;
create index tasks_under_way on towline.tasks (runs_in, tenant_id) where state = 'running' and parked_at_ms is null;
create index tasks_for_any_cluster on towline.tasks (runs_in)
    where finished_at is null and (cluster_number is null or cancel_requested);

alter table towline.service_states add column cluster_number integer default 1;
comment on column towline.service_states.cluster_number is 'Where its objects are, or were last.';

alter table towline.outbox add column cluster_number integer;
comment on column towline.outbox.cluster_number is 'Whose workers are the first to relay it. Null: anyone''s.';

alter table towline.used_namespaces
    add column cluster_number integer not null default 1,
    drop constraint used_namespaces_pkey, add primary key (namespace, cluster_number);
alter table towline.applied_policies
    add column cluster_number integer not null default 1,
    drop constraint applied_policies_pkey, add primary key (namespace, cluster_number);
alter table towline.leaders
    add column cluster_number integer not null default 1,
    drop constraint leaders_pkey, add primary key (cluster_number, role);
comment on table towline.leaders is 'Which worker does each of the jobs that only one in a cluster may do.';

-- A platform's view of this table may have all of its columns, so the old key only stops being one.
alter table towline.mirror_health
    add column cluster_number integer not null default 1,
    drop constraint mirror_health_pkey, add primary key (cluster_number);

drop function if exists towline.usage(timestamptz, timestamptz);
alter table towline.usage_sight
    add column cluster_number integer not null default 1, drop column only_row, add primary key (cluster_number);
alter table towline.usage_lives add column cluster_number integer not null default 1;
alter table towline.usage_days
    add column cluster_number integer not null default 1,
    drop constraint usage_days_pkey, add primary key (day, tenant_id, service_id, cluster_number);

-- Those defaults were for the rows that are there.
alter table towline.service_states alter column cluster_number drop default;
alter table towline.cluster_witnesses alter column cluster_number drop default;
alter table towline.used_namespaces alter column cluster_number drop default;
alter table towline.applied_policies alter column cluster_number drop default;
alter table towline.leaders alter column cluster_number drop default;
alter table towline.mirror_health alter column cluster_number drop default;
alter table towline.usage_sight alter column cluster_number drop default;
alter table towline.usage_lives alter column cluster_number drop default;
alter table towline.usage_days alter column cluster_number drop default;

alter table towline.workers
    add column cluster_id text, add column can_work boolean not null default false,
    add column has_broker boolean not null default false, add column round_trip_ms integer,
    add column settings jsonb not null default '{}';
comment on column towline.workers.cluster_id is 'Its TOWLINE_CLUSTER_ID, which the pool may not know.';
comment on column towline.workers.can_work is 'It can run tasks, for which it needs no broker.';
comment on column towline.workers.round_trip_ms is
    'To the database or the broker, whichever is farther. Null while it can''t record tasks.';
comment on column towline.workers.settings is 'Those that describe its cluster.';
