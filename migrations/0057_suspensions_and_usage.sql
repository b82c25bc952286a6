-- Suspended tenants, and what each service has used.

create table towline.suspensions (
    id bigint generated always as identity primary key,
    tenant_id text collate "C" not null,
    task_id text not null,
    repeated_by text[] not null default '{}',
    began_at timestamptz not null default now(),
    ended_at timestamptz,
    first_seq bigint not null,
    end_seq bigint,
    marked_namespace text,
    marked_in bigint,
    has_lost_its_row boolean not null default false,
    constraint suspension_ends_once check ((ended_at is null) = (end_seq is null))
);
create index on towline.suspensions (tenant_id, first_seq);
create unique index one_suspension_a_tenant on towline.suspensions (tenant_id) where ended_at is null;
comment on table towline.suspensions is 'A tenant is suspended while it has a row without `ended_at`.';
comment on column towline.suspensions.repeated_by is 'Later tasks that have asked for it too, and may not have ended.';
comment on column towline.suspensions.first_seq is 'It holds for the tasks from this place in line up to `end_seq`.';
comment on column towline.suspensions.marked_namespace is 'Where the cluster has a mark of it, for after a restore.';
comment on column towline.suspensions.marked_in is 'The epoch of the cluster in which that was last seen to.';

alter table towline.service_states add column resumes boolean not null default false;
comment on column towline.service_states.resumes is 'A suspension has closed it, and no task has stopped it since.';

create table towline.usage_lives (
    uid text collate "C" not null,
    tenant_id text collate "C" not null,
    service_id text collate "C" not null,
    began_at timestamptz not null,
    ended_at timestamptz,
    pods smallint not null,
    cpu float8 not null,
    memory_gib float8 not null,
    storage_gib float8 not null,
    constraint life_ends_after_it_begins check (ended_at >= began_at)
);
alter table towline.usage_lives replica identity full;
create index on towline.usage_lives (uid);
create unique index one_life_at_a_time on towline.usage_lives (uid) where ended_at is null;
create index usage_lives_by_time on towline.usage_lives using gist (tstzrange(began_at, ended_at));
create index usage_lives_ended on towline.usage_lives (ended_at) where ended_at is not null;
create index usage_lives_short on towline.usage_lives (ended_at)
    where pods > 0 and ended_at - began_at < interval '6 h';
comment on table towline.usage_lives is 'How long each pod and claim has held what. Read it through towline.usage().';

create table towline.usage_days (
    day timestamptz not null,
    tenant_id text collate "C" not null,
    service_id text collate "C" not null,
    pod_seconds float8 not null,
    cpu_seconds float8 not null,
    memory_gib_seconds float8 not null,
    quarters smallint[] not null,
    pod_seconds_by_quarter real[] not null,
    cpu_seconds_by_quarter real[] not null,
    memory_gib_seconds_by_quarter real[] not null,
    primary key (day, tenant_id, service_id)
);
comment on table towline.usage_days is
    'The sums of short lives, for each day in UTC and each quarter of an hour in it.';

create table towline.usage_sight (
    only_row boolean primary key default true check (only_row),
    seen_at timestamptz not null default now()
);
insert into towline.usage_sight default values;
comment on table towline.usage_sight is 'When the lives that have no end were last seen to go on.';
