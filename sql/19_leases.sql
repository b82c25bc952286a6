-- A worker's hold on a task. It is proved by the worker's id and the token of its claim.

-- Locks a task's row, and returns it if the lease is still the caller's.
create function towline.lock_held(task_id text, worker text, token integer) returns towline.tasks
language plpgsql as $$
declare
    task towline.tasks;
begin
    select * into task from towline.tasks where id = task_id for no key update;
    if (task.state, task.worker_id, task.token) is distinct from ('running', worker, token) then
        return null;
    end if;
    return task;
end $$;

-- Extends the given leases, or parks their tasks. It returns each that still holds, and each parked one that has a new
-- interrupt.
create function towline.keep_leases(
    worker text, ids text[], tokens integer[], waits bigint[], parks boolean[], clock bigint, term interval)
returns jsonb language plpgsql set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
declare
    -- Intake must see a task as parked, or else this must see what intake has added behind it.
    may_park boolean :=
        case when true = any(parks) then pg_try_advisory_xact_lock_shared(hashtext('towline.order'), 0) end;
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
        lease_until = case when not (held.parks and (may_park or t.parked_at_ms is not null))
            then clock_timestamp() + term end
    from unnest(ids, tokens, waits, parks) held (id, token, waited, parks)
    where t.id = held.id and held.id = any(free)
      and (t.token = held.token and t.worker_id = worker and t.state = 'running') is true;

    return to_jsonb(array(
        select jsonb_build_object(
            'id', t.id, 'worker_id', worker, 'lease', t.lease, 'token', t.token,
            'left_seconds', coalesce(extract(epoch from t.lease_until - clock_timestamp()), 0),
            'is_parked', t.parked_at_ms is not null,
            'locked_by', case when t.id = any(ids) and t.id <> all(free) then towline.task_holder(t.id) end,
            'interrupts', towline.interrupts_of(t))
        from towline.tasks t
        where t.id = any(ids || woken) and (t.worker_id = worker and t.state = 'running') is true));
end $$;

-- Puts a running task back at the head of its line, for the cluster that it belongs to by now. False when the lease is
-- no longer the caller's.
create function towline.postpone(
    task_id text, worker text, token integer, cause text, reason text, delay interval, costs boolean, waited bigint)
returns boolean language plpgsql as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
    said text := task.message;
    home constant integer := case when task.scope <> 'group' then towline.cluster_of_task(task) end;
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set
        state = 'queued', postponed_for = cause, message = reason, errors = errors + costs::integer,
        waited_ms = waited, lease_until = null,
        cluster_number = coalesce(home, cluster_number), runs_in = coalesce(home, runs_in),
        -- With no delay it keeps its age, and so goes before what became runnable later.
        runnable_at = case when delay = '0' or cancel_requested then runnable_at else clock_timestamp() + delay end
    where id = postpone.task_id returning * into task;
    if said <> reason then
        perform towline.announce(task);
    end if;
    return true;
end $$;

-- Puts a batch of the parked tasks of workers that are gone back at the heads of their lines, and returns their
-- tickets. It costs them no attempt, since they were doing nothing. Only one that was reading a contender's definition
-- may have killed its worker.
create function towline.requeue_orphans(term interval, most integer) returns jsonb
language plpgsql set enable_bitmapscan = off set enable_sort = off as $$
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

        for task in select * from towline.tasks
                    where state = 'running' and parked_at_ms is not null and worker_id >= worker
                    and (worker_id = worker) is true order by worker_id limit most for no key update skip locked
        loop
            update towline.tasks set
                state = 'queued', waited_ms = waited_ms + greatest(last_seen.clock_ms - parked_at_ms, 0),
                lapses = case when towline.interrupts_of(task) -> 'contenders' <> '[]' then lapses || lease
                    else lapses end,
                message = format('its worker %s is gone, and another goes on waiting', worker)
            where id = task.id returning * into task;
            perform towline.announce(task);
            tickets := array_append(tickets, towline.ticket(task));
        end loop;
        exit when tickets <> '{}';
    end loop;
    delete from towline.wake_ups where not exists (select from towline.workers where id = worker_id);
    return to_jsonb(tickets);
end $$;
