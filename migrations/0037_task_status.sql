-- What a platform sees of a task: from the commit of its enqueue() on, and of a group while its members run.

alter table towline.inbox add username text, add created_at timestamptz not null default now();
-- A b-tree would refuse a long id, which intake is to reject with a reason.
create index inbox_by_id on towline.inbox using hash ((id collate "C"));

create function towline.shown_state(scope text, state text, started_at timestamptz) returns text language sql immutable
-- A group's own row stays queued until it sums its members up, because only a task that a worker holds is running there.
return case when scope = 'group' and state = 'queued' and started_at is not null then 'running' else state end;

create function towline.progress_of(group_task text) returns text language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return (select format('%s of %s %s ended', count(finished_at), count(*), case count(*) when 1 then 'service' else 'services' end)
            from towline.tasks where group_id = group_task);
end $$;

create view towline.task_status as
select id, type, service_id, tenant_id, group_id, retry_of, event_id, username,
       towline.shown_state(scope, state, started_at) as state, code,
       case when towline.shown_state(scope, state, started_at) = state then message else towline.progress_of(id) end as message,
       release, rolled_back_to, created_at, started_at, finished_at
from towline.tasks
union all
select id collate "C", type, body ->> 'service_id' collate "C",
       coalesce((select tenant_id from towline.services s where s.id = body ->> 'service_id'), body ->> 'tenant_id') collate "C",
       null, retry_of, body ->> 'event_id', username, 'queued', null, null, null, null, created_at, null, null
from towline.inbox i
where not exists (select from towline.tasks t where t.id = i.id)
  and not exists (select from towline.inbox earlier where earlier.id collate "C" = i.id and earlier.seq < i.seq);

comment on view towline.task_status is 'Every task, also one that is still in the inbox. A group is running while its members are.';
do $$ begin perform towline.grant_as_on_tasks('towline.task_status'); end $$;

create view towline.release_history as
select service_id, number, task_id, cause, restores, good, spec #>> '{pod,spec,main,image}' as image, spec ->> 'version' as version,
       (spec ->> 'replicas')::integer as replicas, (spec #>> '{canary,weight}')::integer as canary_weight, created_at
from towline.releases;

comment on view towline.release_history is 'The releases that are kept, without their secrets.';
do $$ begin perform towline.grant_as_on_tasks('towline.release_history'); end $$;

create or replace function towline.describe(task towline.tasks) returns jsonb language sql stable
return jsonb_build_object(
    'id', task.id, 'type', task.type, 'service_id', task.service_id, 'tenant_id', task.tenant_id, 'group_id', task.group_id,
    'retry_of', task.retry_of, 'event_id', task.event_id, 'user', task.username,
    'state', towline.shown_state(task.scope, task.state, task.started_at), 'code', task.code,
    'message', case when towline.shown_state(task.scope, task.state, task.started_at) = task.state then task.message
                    else towline.progress_of(task.id) end,
    'release', task.release, 'rolled_back_to', task.rolled_back_to, 'created_at', towline.rfc3339(task.created_at),
    'started_at', towline.rfc3339(task.started_at), 'finished_at', towline.rfc3339(task.finished_at));

create or replace function towline.announce(task towline.tasks, beginning boolean default false) returns void language plpgsql as $$
declare
    bad boolean := task.finished_at is not null and task.state not in ('succeeded', 'skipped');
    event jsonb := jsonb_build_object(
        'id', task.id, 'type', task.type, 'service_id', task.service_id, 'tenant_id', task.tenant_id,
        'group_id', task.group_id, 'event_id', task.event_id, 'user', task.username, 'state', task.state, 'code', task.code,
        'message', task.message, 'release', task.release, 'rolled_back_to', task.rolled_back_to,
        'step', case when task.finished_at is null then 'appruntime' when bad then 'callback' else 'last' end,
        'status', case when beginning then 'starting' when task.finished_at is null then 'running'
                       when task.state = 'timed_out' then 'timeout' when bad then 'failure' else 'success' end,
        'level', case when bad then 'error' else 'info' end,
        'time', towline.rfc3339(clock_timestamp()));
begin
    -- A group began with its first member, and not when a worker takes it up to sum them up.
    if beginning and task.scope = 'group' then
        if exists (select from towline.task_events where task_id = task.id) then
            return;
        end if;
    end if;
    insert into towline.task_events (task_id, state, attempt, worker_id, message)
    values (task.id, task.state, task.lease, task.worker_id, task.message);
    insert into towline.outbox (routing_key, payload, correlation_id, traceparent)
    values (concat_ws('.', task.state, task.type, coalesce(task.service_id, '-')), event, task.correlation_id, task.traceparent);
    if task.finished_at is not null and task.reply_to is not null then
        insert into towline.outbox (routing_key, is_reply, payload, correlation_id, traceparent)
        values (task.reply_to, true, event, task.correlation_id, task.traceparent);
    end if;
end $$;

create function towline.announce_group() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    group_task towline.tasks;
    announced_at timestamptz := (select time from towline.task_events where task_id = new.group_id order by id desc limit 1);
begin
    if announced_at is not null and new.finished_at is null or announced_at is null and new.lease = 0 then
        return null;
    end if;
    -- Counting the members of a large group after each one would take as long as running them.
    if announced_at > clock_timestamp() - interval '1 s' then
        perform from towline.tasks where group_id = new.group_id offset 100 limit 1;
        if found then
            return null;
        end if;
    end if;

    select * into group_task from towline.tasks
    where id = new.group_id and (state = 'queued' and runnable_at is null) is true for no key update skip locked;
    if not found or group_task.message = towline.progress_of(new.group_id) then
        return null;
    end if;
    update towline.tasks set message = towline.progress_of(id), started_at = coalesce(started_at, new.started_at, clock_timestamp())
    where id = new.group_id returning * into group_task;
    group_task.state := 'running';
    perform towline.announce(group_task, beginning => announced_at is null);
    return null;
end $$;

revoke all on function towline.announce_group from public;

-- It is deferred, so that it locks the group after the members that `promote` locks.
create constraint trigger announce_group after update of state on towline.tasks deferrable initially deferred
for each row when (new.group_id is not null and (new.finished_at is not null or old.lease = 0 and new.lease = 1))
execute function towline.announce_group();
