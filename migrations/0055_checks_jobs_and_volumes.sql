alter table towline.tcp_rules add column annotations jsonb not null default '{}'
    constraint annotations_are_an_object_of_strings
    check (jsonb_typeof(annotations) = 'object' and not annotations @? 'strict $.* ? (@.type() != "string")');
comment on column towline.tcp_rules.annotations is
    'For the Service; only those that the operator allows are passed on.';

alter table towline.services add column drain_seconds towline.seconds;
comment on column towline.services.drain_seconds is
    'How long a pod serves on after it is told to go. Null: 3, or 40 behind a cloud''s own load balancer.';

-- A volume that another service owns. It has no foreign key, because it must outlast its owner's rows to keep
-- service_gc from the data.
alter table towline.volumes
    add column "from" towline.id,
    add constraint from_takes_the_volume_as_it_is check (
        "from" is null
        or type in ('persistent', 'shared') and size is null and storage_class is null and claim is null),
    add constraint from_names_another_service check ("from" <> service_id);
comment on column towline.volumes."from" is
    'Another service of the tenant, whose shared volume of the same name this is.';
create index volumes_by_owner on towline.volumes ("from") where "from" is not null;
create index releases_with_others_volumes on towline.releases (service_id, number)
    where spec @? '$ ? (exists(@.pod.spec.volumes[*].from) || exists(@.canary.pod.spec.volumes[*].from))';

create table towline.halted_schedules (
    service_id text collate "C" primary key,
    namespace text not null,
    revision text not null,
    is_suspended boolean not null,
    obstacle text
);
comment on table towline.halted_schedules is 'The CronJobs that start no runs, as the mirror''s leader finds them.';
comment on column towline.halted_schedules.revision is 'Of the pods that it makes.';
comment on column towline.halted_schedules.obstacle is 'What has kept its last run from beginning.';

alter table towline.services add column check_command towline.words;
comment on column towline.services.check_command is
    'Runs as a job once new pods are ready, and at each canary step. If it fails, the release is rolled back.';
comment on column towline.services.release_command is
    'Runs once for each new pod or command, before any serving pod is replaced.';

alter table towline.runs drop constraint cause_is_known,
    add constraint cause_is_known check (cause in ('release_command', 'check', 'run', 'start', 'schedule')) not valid;

alter table towline.service_states add column sound_paths jsonb not null default '[]';
comment on column towline.service_states.sound_paths is
    'While there is a candidate, the paths at which the stable pods gave no 5xx before it came.';

-- A release now names its release command, and one that has run must not look new.
update towline.releases r
set spec = spec || jsonb_build_object('commands', named.commands) || case
    when spec -> 'canary' <> 'null'
        then jsonb_build_object('canary', spec -> 'canary' || jsonb_build_object('commands', named.commands))
    else '{}' end
from (select state.service_id, state.release, state.stable,
             jsonb_build_object('release', to_jsonb(s.release_command::text[])) as commands
      from towline.service_states state join towline.services s on s.id = state.service_id
      where state.prepared_template is not null and cardinality(s.release_command) > 0) named
where r.service_id = named.service_id and r.number in (named.release, named.stable);
