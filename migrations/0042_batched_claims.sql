-- Most of what a statement on towline.tasks costs is spent before its first row, on the table's indexes and constraints.
-- So a worker that has several free slots claims for all of them with one statement.

create function towline.announce_all(tasks towline.tasks[], beginning boolean) returns void
language plpgsql set jit = off set plan_cache_mode = force_generic_plan as $$
begin
    with announced as materialized (
             select task.id, task.type, task.service_id, task.state, task.lease, task.worker_id, task.message,
                    task.correlation_id, task.traceparent, case when has_ended then task.reply_to end as reply_to,
                    jsonb_build_object(
                        'id', task.id, 'type', task.type, 'service_id', task.service_id, 'tenant_id', task.tenant_id,
                        'group_id', task.group_id, 'event_id', task.event_id, 'user', task.username, 'state', task.state,
                        'code', task.code, 'message', task.message, 'release', task.release,
                        'rolled_back_to', task.rolled_back_to,
                        'step', case when not has_ended then 'appruntime' when is_bad then 'callback' else 'last' end,
                        'status', case when beginning then 'starting' when not has_ended then 'running'
                                       when task.state = 'timed_out' then 'timeout'
                                       when is_bad then 'failure' else 'success' end,
                        'level', case when is_bad then 'error' else 'info' end,
                        'time', towline.rfc3339(moment)) as event
             from unnest(tasks) task, clock_timestamp() moment,
                  lateral (select task.finished_at is not null) ending (has_ended),
                  lateral (select has_ended and task.state not in ('succeeded', 'skipped')) verdict (is_bad)
             -- A group began with its first member, and not when a worker takes it up to sum them up.
             where case when beginning and task.scope = 'group'
                        then (select min(id) from towline.task_events where task_id = task.id) is null else true end),
         timeline as (
             insert into towline.task_events (task_id, state, attempt, worker_id, message)
             select id, state, lease, worker_id, message from announced)
    insert into towline.outbox (routing_key, is_reply, payload, correlation_id, traceparent)
    select concat_ws('.', state, type, coalesce(service_id, '-')), false, event, correlation_id, traceparent from announced
    union all
    select reply_to, true, event, correlation_id, traceparent from announced where reply_to is not null;
end $$;

create or replace function towline.announce(task towline.tasks, beginning boolean default false) returns void
language plpgsql as $$
begin
    perform towline.announce_all(array[task], beginning);
end $$;

drop function towline.claim_fairly, towline.lock_fairest, towline.lock_oldest, towline.lock_runnable;

create function towline.lock_oldest(tenant text, most integer, taken text[], types text[], known_format integer, due timestamptz)
returns text[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan as $$
-- A tenant's oldest runnable tasks, beside those that this claim has taken already.
declare
    cap integer := (select max_tasks from towline.tenants where id = tenant);
begin
    if cap is not null then
        -- The lock keeps two workers from taking the last slot together. Who doesn't get it at once
        -- passes the tenant over, because waiting could deadlock.
        if not pg_try_advisory_xact_lock(hashtext('towline.slots'), hashtext(tenant)) then
            return '{}';
        end if;
        cap := cap - towline.slots_held(tenant) - (
            select count(*) from towline.tasks where id = any(taken) and (tenant_id = tenant and state = 'queued') is true);
        most := greatest(0, least(most, cap));
    end if;
    return array(
        select id from towline.tasks
        where coalesce(tenant_id, '') = tenant and state = 'queued' and runnable_at <= due
          and type = any(types) and format <= known_format and id <> all(taken)
        order by runnable_at limit most for no key update skip locked);
end $$;

create function towline.lock_fairest(
    most integer, first_tenant text, loads jsonb, most_held integer, types text[], known_format integer, due timestamptz)
returns text[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
-- Each task goes to the tenant that holds the fewest slots by then. Equals take turns, from `first_tenant` on.
declare
    tenant text collate "C";
    place text := first_tenant;
    has_wrapped boolean := false;
    held integer;
    -- The tenants that hold a slot and may have more to run, and how many each holds. Null means that it has no more.
    holders text[] := '{}';
    counts integer[] := '{}';
    turn integer;
    share integer;
    more text[];
    taken text[] := '{}';
begin
    while cardinality(taken) < most loop
        select coalesce(tenant_id, '') into tenant from towline.tasks
        where coalesce(tenant_id, '') >= place and state = 'queued' and runnable_at <= due
        order by coalesce(tenant_id, ''), runnable_at limit 1;
        if tenant is null and not has_wrapped and first_tenant <> '' then
            has_wrapped := true;
            place := '';
            continue;
        end if;
        exit when tenant is null or has_wrapped and tenant >= first_tenant;

        held := (loads ->> tenant)::integer;
        if held is null then
            more := towline.lock_oldest(tenant, 1, taken, types, known_format, due);
            taken := taken || more;
            held := cardinality(more);
        end if;
        if held between 1 and most_held then
            holders := array_append(holders, tenant);
            counts := array_append(counts, held);
        end if;
        -- A space sorts before every character of an id, so this is the least text after this tenant's.
        place := tenant || ' ';
    end loop;

    while cardinality(taken) < most loop
        held := (select min(count) from unnest(counts) count);
        exit when held is null;
        turn := array_position(counts, held);
        counts[turn] := null;
        -- It may catch up with the next tenant at once.
        share := coalesce((select min(count) from unnest(counts) count) - held, most);
        share := least(greatest(share, 1), most - cardinality(taken));
        more := towline.lock_oldest(holders[turn], share, taken, types, known_format, due);
        taken := taken || more;
        if cardinality(more) = share then
            counts[turn] := held + share;
        end if;
    end loop;
    return taken;
end $$;

create function towline.claim_fairly(
    worker text, most integer, types text[], known_format integer, term interval, min_age interval,
    first_tenant text, loads jsonb, most_held integer)
returns jsonb language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan as $$
-- Takes lapsed tasks, and then the fairest of those that have been runnable for `min_age`. `loads` says how many of the
-- worker's slots each tenant holds, and one that holds more than `most_held` gets none.
declare
    due timestamptz := clock_timestamp() - min_age;
    lapsed text[];
    ids text[];
    parked text[];
    claimed towline.tasks[];
begin
    perform towline.skip_flush();
    for look in 1 .. 100 loop
        lapsed := array(
            select id from towline.tasks
            where state = 'running' and parked_at_ms is null and lease_until < now()
              and type = any(types) and format <= known_format
              and coalesce((loads ->> coalesce(tenant_id, ''))::integer, 0) <= most_held
            order by tenant_id limit most for no key update skip locked);
        ids := lapsed || towline.lock_fairest(most - cardinality(lapsed), first_tenant, loads, most_held, types, known_format, due);
        exit when known_format >= towline.newest_format();
        -- This keeps every worker that is as old from looking at those tasks again.
        update towline.tasks t set format = towline.format_needed(t) where id = any(ids) and towline.format_needed(t) > known_format;
        exit when not found;
        ids := '{}';
    end loop;
    if ids = '{}' then
        return '[]';
    end if;

    parked := array(select id from towline.tasks where id = any(ids) and (parked_at_ms is not null) is true);
    with changed as (
        update towline.tasks t set
            state = 'running', worker_id = worker, lease = lease + 1, lease_until = clock_timestamp() + term, parked_at_ms = null,
            lapses = case when id = any(lapsed) then lapses || lease else lapses end,
            message = case when id = any(lapsed) then format('taken over from %s, whose lease ran out', worker_id)
                           else coalesce(message, 'taken up') end,
            started_at = coalesce(started_at, clock_timestamp())
        where id = any(ids) returning t)
    select array_agg(t) into claimed from changed;
    perform towline.announce_all(array_agg(task), beginning => task.lease = 1)
    from unnest(claimed) task where task.lease = 1 or task.id = any(lapsed) group by task.lease = 1;

    return (select jsonb_agg(to_jsonb(task) || jsonb_build_object(
                'strikes', task.errors + cardinality(task.lapses),
                'was_parked', task.id = any(parked),
                'is_capped', (select max_tasks from towline.tenants where id = task.tenant_id) is not null,
                'queued_seconds', extract(epoch from task.started_at - task.created_at))
                order by array_position(ids, task.id))
            from unnest(claimed) task);
end $$;

create or replace function towline.claim(worker text, types text[], term interval, min_age interval) returns jsonb
language plpgsql as $$
-- For workers of schema 7.
declare
    first_tenant text := coalesce(current_setting('towline.next_tenant', true), '');
    task jsonb := towline.claim_fairly(worker, 1, types, 1, term, min_age, first_tenant, '{}', 0) -> 0;
begin
    if task is not null then
        perform set_config('towline.next_tenant', coalesce(task ->> 'tenant_id', '') || ' ', false);
    end if;
    return task;
end $$;
