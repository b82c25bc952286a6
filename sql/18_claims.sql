-- Shares the runnable tasks out among the workers' slots.
--
-- Most of what a statement on towline.tasks costs is spent before its first row, on the table's indexes and
-- constraints. So a worker that has several free slots claims for all of them with one statement.

-- How many of the pool's slots a tenant's tasks hold.
create function towline.slots_held(cluster integer, tenant text) returns bigint
language plpgsql set enable_bitmapscan = off set enable_sort = off as $$
begin
    -- Only one index gives this order, and so the plan can't walk the parked tasks.
    return (select count(*) from (
        select from towline.tasks
        where state = 'running' and parked_at_ms is null and runs_in = cluster and tenant_id between tenant and tenant
        order by tenant_id) held);
end $$;

-- Locks a tenant's longest runnable tasks, beside those that this claim has taken already, as far as its cap allows.
create function towline.lock_oldest(cluster integer, tenant text, most integer, taken text[], due timestamptz)
returns text[]
language plpgsql set enable_bitmapscan = off set enable_sort = off set plan_cache_mode = force_generic_plan as $$
declare
    cap integer := (select max_tasks from towline.tenants where id = tenant);
begin
    if cap is not null then
        -- The lock keeps two workers from taking the last slot together. Who doesn't get it at once
        -- passes the tenant over, because waiting could deadlock.
        if not pg_try_advisory_xact_lock(hashtext('towline.slots'), hashtext(tenant)) then
            return '{}';
        end if;
        cap := cap - towline.slots_held(cluster, tenant) - (
            select count(*) from towline.tasks
            where id = any(taken) and (tenant_id = tenant and state = 'queued') is true);
        most := greatest(0, least(most, cap));
    end if;
    return array(
        select id from towline.tasks
        where runs_in = cluster and coalesce(tenant_id, '') = tenant and state = 'queued' and runnable_at <= due
          and id <> all(taken)
        order by runnable_at limit most for no key update skip locked);
end $$;

-- Each task goes to the tenant that holds the fewest slots by then. Equals take turns, from `first_tenant` on.
create function towline.lock_fairest(
    cluster integer, most integer, first_tenant text, loads jsonb, most_held integer, due timestamptz)
returns text[] language plpgsql set enable_bitmapscan = off set enable_sort = off as $$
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
        where runs_in = cluster and coalesce(tenant_id, '') >= place and state = 'queued' and runnable_at <= due
        order by coalesce(tenant_id, ''), runnable_at limit 1;
        if tenant is null and not has_wrapped and first_tenant <> '' then
            has_wrapped := true;
            place := '';
            continue;
        end if;
        exit when tenant is null or has_wrapped and tenant >= first_tenant;

        held := (loads ->> tenant)::integer;
        if held is null then
            more := towline.lock_oldest(cluster, tenant, 1, taken, due);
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
        more := towline.lock_oldest(cluster, holders[turn], share, taken, due);
        taken := taken || more;
        if cardinality(more) = share then
            counts[turn] := held + share;
        end if;
    end loop;
    return taken;
end $$;

-- Takes a cluster's lapsed tasks, and then the fairest of those that have been runnable for `min_age`. `loads` says how
-- many of the worker's slots each tenant holds, and one that holds more than `most_held` gets none.
create function towline.claim_fairly(
    cluster integer, worker text, new_token integer, most integer, term interval, min_age interval,
    first_tenant text, loads jsonb, most_held integer)
returns jsonb language plpgsql
set enable_bitmapscan = off set enable_sort = off set plan_cache_mode = force_generic_plan as $$
declare
    due timestamptz := clock_timestamp() - min_age;
    lapsed text[];
    ids text[];
    parked text[];
    claimed towline.tasks[];
begin
    lapsed := array(
        select id from towline.tasks
        where state = 'running' and parked_at_ms is null and runs_in = cluster and lease_until < now()
          and coalesce((loads ->> coalesce(tenant_id, ''))::integer, 0) <= most_held
        order by tenant_id limit most for no key update skip locked);
    ids := lapsed || towline.lock_fairest(cluster, most - cardinality(lapsed), first_tenant, loads, most_held, due);
    if ids = '{}' then
        return '[]';
    end if;

    parked := array(select id from towline.tasks where id = any(ids) and (parked_at_ms is not null) is true);
    with changed as (
        update towline.tasks t set
            state = 'running', worker_id = worker, lease = lease + 1, token = new_token,
            lease_until = clock_timestamp() + term, parked_at_ms = null,
            -- A lease that an upgrade has revoked has no worker, and its lapse is not the task's doing.
            lapses = case when id = any(lapsed) and worker_id is not null then lapses || lease else lapses end,
            message = case when id <> all(lapsed) then coalesce(message, 'taken up')
                           when worker_id is null then 'taken over by the new version of Towline'
                           else format('taken over from %s, whose lease ran out', worker_id) end,
            started_at = coalesce(started_at, clock_timestamp())
        where id = any(ids) returning t)
    select array_agg(t) into claimed from changed;
    perform towline.announce_all(array_agg(task), beginning => task.lease = 1)
    from unnest(claimed) task where task.lease = 1 or task.id = any(lapsed) group by task.lease = 1;

    -- A crash can take back a claim that has not reached the disk, and the task is then given out again. That is safe
    -- for a service's task that has yet to decide, because it needs its lease to commit the decision before it writes.
    if not exists (select from unnest(claimed) task where task.decision is not null or task.scope = 'tenant') then
        perform towline.skip_flush();
    end if;

    return (select jsonb_agg(to_jsonb(task) || jsonb_build_object(
                'strikes', task.errors + cardinality(task.lapses),
                'suspension', towline.suspension_of(task),
                'ticket', towline.ticket(task),
                'is_misplaced', (select towline.has_several_clusters()) and task.scope <> 'group'
                                and (towline.cluster_of_task(task) <> cluster) is true,
                'was_parked', task.id = any(parked),
                'is_capped', (select max_tasks from towline.tenants where id = task.tenant_id) is not null,
                'queued_seconds', extract(epoch from task.started_at - task.created_at))
                order by array_position(ids, task.id))
            from unnest(claimed) task);
end $$;
