create table towline.apps (
    tenant_id towline.id not null references towline.tenants on delete cascade,
    id towline.id not null,
    primary key (tenant_id, id)
);
comment on table towline.apps is 'Sets of one tenant''s services that are released together.';

create table towline.app_env (
    tenant_id towline.id not null,
    app towline.id not null,
    name towline.env_name not null,
    value text not null default '',
    secret boolean not null default false,
    expand boolean,
    sealed boolean not null default false,
    from_secret towline.secret_key,
    primary key (tenant_id, app, name),
    constraint app_env_app_fkey foreign key (tenant_id, app) references towline.apps on delete cascade,
    constraint from_secret_takes_no_value check (from_secret is null or value = '' and not sealed)
);
comment on table towline.app_env is 'Variables for all of an app''s services. A service''s own win.';
create index app_env_unsealed on towline.app_env (tenant_id)
    where (secret or sealed) and from_secret is null and not sealed;

alter table towline.services
    add column app towline.id,
    add constraint services_app_fkey foreign key (tenant_id, app) references towline.apps;
comment on column towline.services.app is 'The app of its tenant that it is a member of.';
create index services_of_app on towline.services (tenant_id, app) where app is not null;

create table towline.app_releases (
    tenant_id text collate "C" not null,
    app text collate "C" not null,
    number integer not null,
    task_id text not null,
    cause text not null,
    restores integer,
    good boolean not null default false,
    releases jsonb not null,
    builds text[] not null default '{}',
    created_at timestamptz not null default clock_timestamp(),
    ended_at timestamptz,
    primary key (tenant_id, app, number)
);
comment on table towline.app_releases is 'Each time that an app''s members were released as one. Read it freely.';
comment on column towline.app_releases.task_id is 'The group.';
comment on column towline.app_releases.restores is 'The release of the app that it has brought back.';
comment on column towline.app_releases.number is 'Release 0 is what the members ran before the app''s first release.';
comment on column towline.app_releases.builds is 'What it was to ship, in words.';
comment on column towline.app_releases.releases is 'By service, the number of that member''s own release.';
comment on column towline.app_releases.ended_at is 'When it was kept or given up.';

create table towline.cohorts (
    id text collate "C" primary key,
    group_id text collate "C" not null references towline.tasks on delete cascade,
    tenant_id text collate "C" not null,
    app text collate "C" not null,
    number integer,
    phases text[] not null default '{}',
    verdict text constraint verdict_is_known check (verdict in ('kept', 'failed', 'superseded', 'cancelled')),
    culprit text,
    reason text,
    lets_dependants_go boolean not null default false
);
comment on table towline.cohorts is 'The members of one app in one group, which pass their phases together.';
comment on column towline.cohorts.number is 'Of the app''s release, once all are checked and there is anything to record.';
comment on column towline.cohorts.phases is 'Those that it has entered, in words.';
comment on column towline.cohorts.verdict is 'The first that is given stays.';
comment on column towline.cohorts.culprit is 'The service for whose sake it was given up.';
create index on towline.cohorts (group_id);
create index cohorts_under_way on towline.cohorts (tenant_id, app) where verdict is null;

create type towline.milestone as enum
    ('queued', 'arrived', 'checked', 'migrating', 'migrated', 'replacing', 'tried', 'serving', 'released');

create table towline.cohort_members (
    task_id text collate "C" primary key references towline.tasks on delete cascade,
    cohort_id text collate "C" not null,
    service_id text collate "C" not null,
    place integer not null,
    after text[] not null,
    reached towline.milestone not null default 'queued',
    plan jsonb,
    awaited_services text[],
    awaited_milestone towline.milestone
) with (fillfactor = 50);
comment on table towline.cohort_members is 'How far each member of a cohort has come, and what it waits for.';
comment on column towline.cohort_members.place is 'It is higher than that of every member in `after`.';
comment on column towline.cohort_members.after is 'The members that it depends on, also through other services.';
comment on column towline.cohort_members.plan is 'What its check has found.';
create index on towline.cohort_members (cohort_id);

alter table towline.tasks add column cohort_id text collate "C";
