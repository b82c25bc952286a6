-- A task's timeline, and the events that the outbox carries to the broker.

create function towline.announce_all(tasks towline.tasks[], beginning boolean) returns void
language plpgsql set plan_cache_mode = force_generic_plan as $$
begin
    with announced as materialized (
             select task.id, task.type, task.service_id, shown.state, task.lease, task.worker_id, task.message,
                    task.cluster_number, task.correlation_id, task.traceparent,
                    case when has_ended then task.reply_to end as reply_to,
                    jsonb_build_object(
                        'id', task.id, 'type', task.type, 'service_id', task.service_id, 'tenant_id', task.tenant_id,
                        'cluster_id', towline.cluster_id(task.cluster_number),
                        'group_id', task.group_id, 'event_id', task.event_id, 'user', task.username,
                        'state', shown.state, 'code', task.code, 'message', task.message, 'release', task.release,
                        'rolled_back_to', task.rolled_back_to, 'notes', task.notes,
                        'step', case when not has_ended then 'appruntime' when is_bad then 'callback' else 'last' end,
                        'status', case when beginning then 'starting' when not has_ended then 'running'
                                       when task.state = 'timed_out' then 'timeout'
                                       when is_bad then 'failure' else 'success' end,
                        'level', case when is_bad then 'error' else 'info' end,
                        'time', towline.rfc3339(moment)) as event
             from unnest(tasks) task, clock_timestamp() moment,
                  towline.shown_state(task.state, task.started_at) shown (state),
                  lateral (select task.finished_at is not null) ending (has_ended),
                  lateral (select has_ended and task.state not in ('succeeded', 'skipped')) verdict (is_bad)
             -- A group began with its first member, and not when a worker takes it up to sum them up.
             where case when beginning and task.scope = 'group'
                        then (select min(id) from towline.task_events where task_id = task.id) is null else true end),
         timeline as (
             insert into towline.task_events (task_id, state, attempt, worker_id, message)
             select id, state, lease, worker_id, message from announced)
    insert into towline.outbox (routing_key, is_reply, payload, correlation_id, traceparent, cluster_number)
    select concat_ws('.', state, type, coalesce(service_id, '-')), false, event, correlation_id, traceparent,
           cluster_number
    from announced
    union all
    select reply_to, true, event, correlation_id, traceparent, cluster_number from announced where reply_to is not null;
end $$;

-- Adds a task's present state and message to its timeline and to the outbox.
create function towline.announce(task towline.tasks, beginning boolean default false) returns void
language plpgsql as $$
begin
    perform towline.announce_all(array[task], beginning);
end $$;

-- A row is running only while a worker holds it. So a group's stays queued until it sums its members up, and any task's
-- goes back to that between two attempts. To everyone else a task that has begun runs until it ends.
create or replace function towline.shown_state(state text, started_at timestamptz) returns text
language sql immutable
return case when state = 'queued' and started_at is not null then 'running' else state end;

create or replace function towline.progress_of(group_task text) returns text
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return (select format('%s of %s %s ended', count(finished_at), count(*),
                          case count(*) when 1 then 'service' else 'services' end)
            from towline.tasks where group_id = group_task);
end $$;

-- This trigger runs for each member that ends, so it must not read the whole of a large group each time. A bitmap scan
-- would, though 101 members are enough to tell that the group is large. So would a commit that ends many members and
-- lasts more than a second, unless the second is counted from the transaction's start.
create function towline.announce_group() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    group_task towline.tasks;
    announced_at timestamptz := (select time from towline.task_events where task_id = new.group_id
                                 order by id desc limit 1);
begin
    if announced_at is not null and new.finished_at is null or announced_at is null and new.lease = 0 then
        return null;
    end if;
    -- Counting the members of a large group after each one would take as long as running them.
    if announced_at > now() - interval '1 s' then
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
    update towline.tasks set
        message = towline.progress_of(id), started_at = coalesce(started_at, new.started_at, clock_timestamp())
    where id = new.group_id returning * into group_task;
    perform towline.announce(group_task, beginning => announced_at is null);
    return null;
end $$;

-- It is deferred, so that it locks the group after the members that `promote` locks.
create constraint trigger announce_group after update of state on towline.tasks deferrable initially deferred
    for each row when (new.group_id is not null and (new.finished_at is not null or old.lease = 0 and new.lease = 1))
    execute function towline.announce_group();
