create table towline.definition_marks (
    service_id text collate "C" primary key,
    tenant_id text collate "C" not null,
    image text,
    version text,
    written_by text not null
) with (fillfactor = 70);
create index on towline.definition_marks (tenant_id);

comment on table towline.definition_marks is
    'What a task records of a definition as it is queued. Only a committing transaction locks a row.';
comment on column towline.definition_marks.written_by is 'The last transaction that wrote any of its rows.';

insert into towline.definition_marks
select id, tenant_id, image, case when length(version) > 200 then left(version, 160) || md5(version) else version end, '0'
from towline.services;

-- A row is written twice more as it commits, and the room keeps those versions out of the indexes.
alter table towline.inbox add column queued_for jsonb, set (fillfactor = 25);
comment on column towline.inbox.queued_for is 'By service, the marks of the definitions when the row was committed.';

alter table towline.tasks
    add column queued_for jsonb,
    add column keeps_definition boolean not null default false,
    add column lets_dependants_go boolean not null default false,
    add column phase text;

comment on column towline.tasks.queued_for is 'The mark of its service''s definition when it was queued.';
comment on column towline.tasks.lets_dependants_go is
    'The members that come after it need not wait for its success, unless it has failed.';

create table towline.kept_definitions (
    task_id text collate "C" primary key,
    definition text not null,
    sealed boolean not null
);
comment on table towline.kept_definitions is
    'The definition that an unfinished task has begun to ship. It is sealed if the pool has a key.';

create table towline.tag_lookups (
    asker bigint,
    tenant_id text collate "C",
    image text collate "C",
    digest text,
    failure text,
    is_early boolean not null,
    asked_at timestamptz not null default now(),
    primary key (asker, tenant_id, image)
);
create index on towline.tag_lookups (asked_at);

comment on table towline.tag_lookups is 'What registries have answered. A row without an answer is being asked for.';
comment on column towline.tag_lookups.asker is 'The seq of the task, or of its group.';
comment on column towline.tag_lookups.is_early is 'It was asked before the task''s turn.';

alter table towline.releases
    add column changes text,
    add column pod_key text,
    add column canary_release integer,
    add column canary_end text,
    add constraint canary_end_is_known check (canary_end in ('promoted', 'aborted', 'failed', 'replaced'));

comment on column towline.releases.changes is 'How it differs from the release before, in words.';
comment on column towline.releases.pod_key is 'Releases whose pods differ by no more than a restart have the same.';
comment on column towline.releases.canary_release is 'If it has a canary, the release that brought that.';

update towline.releases set pod_key = revision, canary_release = (spec #>> '{canary,release}')::integer;

update towline.releases r set canary_end = case
    when exists (select from towline.releases later where later.service_id = r.service_id and later.number > r.number
                 and later.good and later.revision = r.spec #>> '{canary,pod,revision}') then 'promoted'
    else 'aborted' end
where canary_release is not null and canary_release is distinct from (
    select canary_release from towline.releases where service_id = r.service_id order by number desc limit 1);

alter table towline.runs add column digests jsonb;
comment on column towline.runs.digests is 'The builds that its pod ran, of the images that it named only by a tag.';

alter table towline.service_states add column withdrawn jsonb not null default '[]';
comment on column towline.service_states.withdrawn is
    'The pods that were rolled back, and have not been shipped again.';

-- A rollback that an earlier version made holds too.
update towline.service_states s set withdrawn = jsonb_build_array(jsonb_build_object(
    'release', shipped.number, 'is_canary', shipped.spec ? 'canary', 'version', side -> 'version',
    'image', side #> '{pod,spec,main,image}'))
from (select distinct on (service_id) service_id, number, spec, coalesce(spec -> 'canary', spec) as side
      from towline.releases
      where cause in ('start', 'restart', 'rolling_upgrade', 'canary', 'promote') and restores is null
      order by service_id, number desc) shipped
where shipped.service_id = s.service_id and side #> '{pod,spec,main,image}' is not null
  and exists (select from towline.releases later
              where later.service_id = s.service_id and later.number > shipped.number
                and (later.restores is not null or later.cause in ('abort', 'rollback')));
