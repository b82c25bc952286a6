-- Slots are shared fairly between tenants, and a task that only waits needs none.

alter table towline.tenants add max_tasks integer constraint max_tasks_is_1_to_10000 check (max_tasks between 1 and 10000);
comment on column towline.tenants.max_tasks is 'The most slots that the tenant''s tasks may take, in the whole pool. Null for no cap.';

-- Parking. A parked task is `running`, writes nothing, and has no lease to renew: it is its
-- worker's for as long as that worker is seen.

alter table towline.workers add clock_ms bigint not null default 0;
comment on column towline.workers.clock_ms is 'For how long it has seen the cluster. Deadlines are measured by this clock.';
alter table towline.tasks add parked_at_ms bigint;
comment on column towline.tasks.parked_at_ms is 'While it waits without a slot: its worker''s clock when waited_ms was saved.';

create index tasks_under_way on towline.tasks (tenant_id) where state = 'running' and parked_at_ms is null;
create index tasks_parked on towline.tasks (worker_id) where state = 'running' and parked_at_ms is not null;

create table towline.wake_ups (
    worker_id text not null,
    task_id text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
create index on towline.wake_ups (worker_id);
comment on table towline.wake_ups is 'Parked tasks that have a new interrupt, until their worker has heard of it.';
do $$ begin perform towline.grant_as_on_tasks('towline.wake_ups'); end $$;

-- It runs with its owner's rights, because a role that may cancel needs no grant on the newer table.
create function towline.wake_up() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into towline.wake_ups values (new.worker_id, new.id);
    return null;
end $$;
create trigger wake_up after update of cancel_requested on towline.tasks
    for each row when (new.state = 'running' and new.parked_at_ms is not null) execute function towline.wake_up();
-- Or any role could run it from a trigger of its own. Ours fires without this right.
revoke execute on function towline.wake_up from public;

-- Called by intake, under the order lock, for the tasks that it has just added.
create or replace function towline.admit_batch(ids text[]) returns jsonb
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    candidates text[];
    interrupted text[];
begin
    perform towline.announce(t) from towline.tasks t where id = any(ids) and (state = 'rejected') is true;

    with added as materialized (select id, precedence, scope, service_id, tenant_id from towline.tasks where id = any(ids)),
         lines as materialized (
             select towline.head_of_line(service_id) as head, count(precedence) > 0 as is_interrupted
             from added where scope = 'service' group by service_id)
    select array(select head from lines) || array(select id from added where scope <> 'service'),
           array(select head from lines where is_interrupted) || array(
               select unnest(towline.fronts_after(tenant_id, 0)) from added
               where scope = 'tenant' and precedence is not null group by tenant_id)
    into candidates, interrupted;

    -- A backoff ends early, and a parked task is told, so that each can see what stands behind it.
    update towline.tasks set runnable_at = null where id = any(array(
        select id from towline.tasks where id = any(interrupted) and (state = 'queued' and runnable_at > clock_timestamp()) is true
        for no key update skip locked));
    insert into towline.wake_ups select worker_id, id from towline.tasks
    where id = any(interrupted) and (state = 'running' and parked_at_ms is not null) is true;
    return towline.promote(candidates || interrupted);
end $$;

-- Extends the given leases, or parks their tasks. It returns each that still holds, and each parked
-- one that has a new interrupt.
create function towline.keep_leases(
    worker text, ids text[], leases integer[], waits bigint[], parks boolean[], clock bigint, term interval) returns jsonb
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    -- Intake must see a task as parked, or else this must see what intake has added behind it.
    may_park boolean := case when true = any(parks) then pg_try_advisory_xact_lock_shared(hashtext('towline.order'), 0) end;
    woken text[];
    free text[];
begin
    perform towline.skip_flush();
    with heard as (delete from towline.wake_ups where worker_id = worker returning task_id)
    select array(select task_id from heard) into woken;

    -- A locked task is being ended or cancelled. Waiting for it could deadlock with `cancel`.
    free := array(select id from towline.tasks where id = any(ids) for no key update skip locked);
    update towline.tasks t set
        waited_ms = held.waited,
        parked_at_ms = case when held.parks and (may_park or t.parked_at_ms is not null) then clock end,
        lease_until = case when not (held.parks and (may_park or t.parked_at_ms is not null)) then clock_timestamp() + term end
    from unnest(ids, leases, waits, parks) held (id, lease, waited, parks)
    where t.id = held.id and held.id = any(free) and (t.lease = held.lease and t.worker_id = worker and t.state = 'running') is true;

    return to_jsonb(array(
        select jsonb_build_object(
            'id', t.id, 'worker_id', worker, 'lease', t.lease,
            'left_seconds', coalesce(extract(epoch from t.lease_until - clock_timestamp()), 0),
            'is_parked', t.parked_at_ms is not null,
            'locked_by', case when t.id = any(ids) and t.id <> all(free) then towline.task_holder(t.id) end,
            'interrupts', towline.interrupts_of(t))
        from towline.tasks t where t.id = any(ids || woken) and (t.worker_id = worker and t.state = 'running') is true));
end $$;

-- Puts a batch of the parked tasks of workers that are gone back at the heads of their lines, and
-- returns their tickets. It costs them no attempt, since they were doing nothing. Only one that was
-- reading a contender's definition may have killed its worker.
create function towline.requeue_orphans(term interval, most integer) returns jsonb
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    worker text := '';
    last_seen towline.workers;
    task towline.tasks;
    tickets jsonb[] := '{}';
begin
    loop
        select worker_id into worker from towline.tasks
        where state = 'running' and parked_at_ms is not null and worker_id > worker order by worker_id limit 1;
        exit when not found;
        select * into last_seen from towline.workers where id = worker;
        continue when last_seen.seen_at > now() - term;

        for task in select * from towline.tasks where state = 'running' and parked_at_ms is not null and worker_id >= worker
                    and (worker_id = worker) is true order by worker_id limit most for no key update skip locked
        loop
            update towline.tasks set
                state = 'queued', waited_ms = waited_ms + greatest(last_seen.clock_ms - parked_at_ms, 0),
                lapses = case when towline.interrupts_of(task) -> 'contenders' <> '[]' then lapses || lease else lapses end,
                message = format('its worker %s is gone, and another goes on waiting', worker)
            where id = task.id returning * into task;
            perform towline.announce(task);
            tickets := array_append(tickets, jsonb_build_object('id', task.id, 'traceparent', task.traceparent));
        end loop;
        exit when tickets <> '{}';
    end loop;
    delete from towline.wake_ups where not exists (select from towline.workers where id = worker_id);
    return to_jsonb(tickets);
end $$;

-- Claiming.

create function towline.slots_held(tenant text) returns bigint
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
begin
    -- Only one index gives this order, and so the plan can't walk the parked tasks.
    return (select count(*) from (
        select from towline.tasks where state = 'running' and parked_at_ms is null and tenant_id between tenant and tenant
        order by tenant_id) held);
end $$;

-- Locks the task of a tenant that has been runnable the longest, unless the tenant is at its cap.
create function towline.lock_oldest(tenant text, types text[], known_format integer, due timestamptz) returns towline.tasks
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    cap integer := (select max_tasks from towline.tenants where id = tenant);
    task towline.tasks;
begin
    if cap is not null then
        -- The lock keeps two workers from taking the last slot together. Who doesn't get it at once
        -- passes the tenant over, because waiting could deadlock.
        if not pg_try_advisory_xact_lock(hashtext('towline.slots'), hashtext(tenant)) or towline.slots_held(tenant) >= cap then
            return null;
        end if;
    end if;
    select * into task from towline.tasks
    where coalesce(tenant_id, '') = tenant and state = 'queued' and runnable_at <= due
      and type = any(types) and format <= known_format
    order by runnable_at limit 1 for no key update skip locked;
    return task;
end $$;

-- Locks the next task. Tenants that hold none of the worker's slots take turns, from `first_tenant`
-- on. Then come the first `eligible` of the `holders`, which are sorted by how many they hold.
create function towline.lock_fairest(
    first_tenant text, holders text[], eligible integer, types text[], known_format integer, due timestamptz)
returns towline.tasks language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    tenant text collate "C";
    place text := first_tenant;
    has_wrapped boolean := false;
    waiting_holders text[] := '{}';
    task towline.tasks;
begin
    loop
        select coalesce(tenant_id, '') into tenant from towline.tasks
        where coalesce(tenant_id, '') >= place and state = 'queued' and runnable_at <= due
        order by coalesce(tenant_id, ''), runnable_at limit 1;
        if tenant is null and not has_wrapped and first_tenant <> '' then
            has_wrapped := true;
            place := '';
            continue;
        end if;
        exit when tenant is null or has_wrapped and tenant >= first_tenant;

        if tenant = any(holders) then
            waiting_holders := array_append(waiting_holders, tenant);
        else
            task := towline.lock_oldest(tenant, types, known_format, due);
            exit when task.id is not null;
        end if;
        -- A space sorts before every character of an id, so this is the least text after this tenant's.
        place := tenant || ' ';
    end loop;

    foreach tenant in array holders[:eligible] loop
        exit when task.id is not null;
        continue when tenant <> all(waiting_holders);
        task := towline.lock_oldest(tenant, types, known_format, due);
    end loop;
    return task;
end $$;

-- Takes the lease of one task that the worker fully understands: a lapsed one if there is any, and
-- else the one that `lock_fairest` picks.
create function towline.claim_fairly(
    worker text, types text[], known_format integer, term interval, min_age interval,
    first_tenant text, holders text[], eligible integer) returns jsonb
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    task towline.tasks;
    lapsed boolean;
    was_parked boolean;
    due timestamptz := clock_timestamp() - min_age;
begin
    perform towline.skip_flush();
    for look in 1 .. 100 loop
        select * into task from towline.tasks
        where state = 'running' and parked_at_ms is null and lease_until < now() and type = any(types) and format <= known_format
          and coalesce(tenant_id, '') <> all(holders[eligible + 1:])
        order by tenant_id limit 1 for no key update skip locked;
        lapsed := found;
        if not lapsed then
            task := towline.lock_fairest(first_tenant, holders, eligible, types, known_format, due);
        end if;
        exit when task.id is null or known_format >= towline.newest_format() or known_format >= towline.format_needed(task);
        -- This keeps every worker that is as old from looking at the task again.
        update towline.tasks set format = towline.format_needed(task) where id = task.id;
        task := null;
    end loop;
    if task.id is null then
        return null;
    end if;

    was_parked := task.parked_at_ms is not null;
    update towline.tasks t set
        state = 'running', worker_id = worker, lease = t.lease + 1, lease_until = clock_timestamp() + term, parked_at_ms = null,
        lapses = case when lapsed then t.lapses || t.lease else t.lapses end,
        message = case when lapsed then format('taken over from %s, whose lease ran out', t.worker_id)
                       else coalesce(t.message, 'taken up') end,
        started_at = coalesce(t.started_at, clock_timestamp())
    where id = task.id returning * into task;
    if lapsed or task.lease = 1 then
        perform towline.announce(task, beginning => task.lease = 1);
    end if;
    return to_jsonb(task) || jsonb_build_object(
        'strikes', task.errors + cardinality(task.lapses),
        'was_parked', was_parked,
        'is_capped', (select max_tasks from towline.tenants where id = task.tenant_id) is not null,
        'queued_seconds', extract(epoch from task.started_at - task.created_at));
end $$;

-- A few of the tasks that have been there to claim for a while, each with the session that keeps
-- workers from it, if any. It looks at every tenant, so it is for when a claim has just found nothing.
create or replace function towline.unclaimed(most integer) returns table (id text, type text, holder text)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    due constant timestamptz := now() - interval '5 s';
    ids text[] := array(select r.id from towline.tasks r where state = 'running' and parked_at_ms is null and lease_until < now()
                        order by tenant_id limit most);
    tenant text collate "C";
    place text := '';
begin
    while cardinality(ids) < 2 * most loop
        select coalesce(tenant_id, '') into tenant from towline.tasks
        where coalesce(tenant_id, '') >= place and state = 'queued' and runnable_at < due
        order by coalesce(tenant_id, ''), runnable_at limit 1;
        exit when not found;
        place := tenant || ' ';
        continue when towline.slots_held(tenant) >= (select max_tasks from towline.tenants t where t.id = tenant);
        ids := ids || array(select q.id from towline.tasks q where coalesce(tenant_id, '') = tenant and state = 'queued'
                            and runnable_at < due order by runnable_at limit most);
    end loop;
    return query
    select t.id::text collate "default", t.type, towline.task_holder(t.id) from towline.tasks t where t.id = any(ids);
end $$;

-- How a worker of format 1 claims. Its connection remembers whose turn is next.
create or replace function towline.claim(worker text, types text[], term interval, min_age interval) returns jsonb
language plpgsql as $$
declare
    first_tenant text := coalesce(current_setting('towline.next_tenant', true), '');
    task jsonb := towline.claim_fairly(worker, types, 1, term, min_age, first_tenant, '{}', 0);
begin
    if task is not null then
        perform set_config('towline.next_tenant', coalesce(task ->> 'tenant_id', '') || ' ', false);
    end if;
    return task;
end $$;
