-- A task's place in line costs the same, however many tasks there are.
--
-- Without statistics the planner can't tell two partial indexes apart, and may walk a whole line
-- for one row. So each query here has one index that gives its order, and sorting is off. The
-- indexes of special tasks say `state in (…)` for "unfinished", which the general ones can't serve.
-- A condition in `(…) is true` or `is false` can use no index, which leaves the primary key.

drop index towline.tasks_barriers, towline.tasks_interrupting, towline.tasks_upgrading, towline.tasks_runnable;
create index tasks_barriers on towline.tasks (tenant_id, seq) where state in ('queued', 'running') and scope = 'tenant';
create index tasks_deleting_tenant on towline.tasks (tenant_id, seq) where state in ('queued', 'running') and type = 'delete_tenant';
create index tasks_interrupting on towline.tasks (service_id, seq) where state in ('queued', 'running') and towline.interrupts(type);
create index tasks_upgrading on towline.tasks (service_id, seq) where state in ('queued', 'running') and type = 'rolling_upgrade';
create index tasks_runnable on towline.tasks ((coalesce(tenant_id, '')), runnable_at) where state = 'queued' and runnable_at is not null;

-- The order within a group.

alter table towline.task_prerequisites add pending boolean not null default false;
update towline.task_prerequisites set pending = true
where prerequisite_id in (select id from towline.tasks where finished_at is null and group_id is not null);
alter table towline.task_prerequisites alter pending set default true;
create index on towline.task_prerequisites (task_id, pending);
comment on column towline.task_prerequisites.pending is 'False once the prerequisite has ended.';

create table towline.gates (
    id text collate "C" primary key,
    unmet integer not null,
    culprit_id text collate "C"
);
comment on table towline.gates is
    'Where many members of a group wait for many others, they all wait for one gate. Its row goes when it opens.';
comment on column towline.gates.unmet is 'How many tasks and gates it still waits for.';
comment on column towline.gates.culprit_id is 'A task behind the gate that did not go well, and so holds back all that wait for it.';

create table towline.gate_waits (
    waiter_id text collate "C",
    awaited_id text collate "C",
    primary key (waiter_id, awaited_id)
);
create index on towline.gate_waits (awaited_id, waiter_id);
comment on table towline.gate_waits is 'Waits of which one side or both are gates. A row goes when its wait is over.';

-- One of the unfinished tasks that a gate waits for. A task stands for itself.
create function towline.behind_gates(start text) returns text
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    reached text := start;
begin
    while exists (select from towline.gates where id = reached) loop
        reached := (select awaited_id from towline.gate_waits where waiter_id = reached order by awaited_id limit 1);
    end loop;
    return reached;
end $$;

-- Two members could otherwise reach the same gates in opposite orders, and deadlock.
create function towline.lock_gates(group_task text) returns void language plpgsql set lock_timeout = '500ms' as $$
begin
    perform pg_advisory_xact_lock(hashtext('towline.gates'), hashtext(group_task));
end $$;

-- Opens the gates that waited only for a member which has just ended, and returns the tasks that
-- waited for them. Those get a gate's culprit as a prerequisite of their own.
create function towline.pass_gates(task towline.tasks) returns text[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    passed towline.gates[] := array[(task.id, 0, case when task.state not in ('succeeded', 'skipped') then task.id end)::towline.gates];
    position integer := 0;
    awaited towline.gates;
    gate towline.gates;
    waiter text;
    freed text[] := '{}';
begin
    if not exists (select from towline.gate_waits where awaited_id = task.id) then
        return freed;
    end if;
    perform towline.lock_gates(task.group_id);
    while position < cardinality(passed) loop
        position := position + 1;
        awaited := passed[position];
        for waiter in delete from towline.gate_waits where awaited_id = awaited.id returning waiter_id loop
            -- A culprit that failed outranks one that was superseded, as it does among prerequisites.
            update towline.gates set unmet = unmet - 1, culprit_id = case
                when culprit_id is null or (select state = 'superseded' from towline.tasks where id = culprit_id)
                then coalesce(awaited.culprit_id, culprit_id) else culprit_id end
            where id = waiter returning * into gate;
            if not found then
                freed := array_append(freed, waiter);
                insert into towline.task_prerequisites select waiter, awaited.culprit_id, false
                where awaited.culprit_id is not null on conflict do nothing;
            elsif gate.unmet = 0 then
                delete from towline.gates where id = gate.id;
                passed := array_append(passed, gate);
            end if;
        end loop;
    end loop;
    return freed;
end $$;

-- The tasks that a member comes after, less those that went well.
create function towline.unmet_prerequisites(member text) returns jsonb
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    ids text[] := array(select prerequisite_id from towline.task_prerequisites where task_id = member)
        || array(select towline.behind_gates(awaited_id) from towline.gate_waits where waiter_id = member);
begin
    return to_jsonb(array(
        select jsonb_build_object('service_id', service_id, 'state', state) from towline.tasks
        where id = any(ids) and (state in ('succeeded', 'skipped')) is false order by seq));
end $$;

-- The members of a group in their order, with the start of each outcome that was a bad one.
create function towline.members_of(group_task text) returns json
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return to_json(array(
        select json_build_object('service_id', service_id, 'state', state, 'code', code,
                                 'message', case when code is not null then left(message, 400) end)
        from towline.tasks where group_id = group_task order by seq));
end $$;

-- Whose turn it is.

-- The first task behind this one that makes its waiting pointless.
create or replace function towline.interrupter(task towline.tasks) returns text
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
    if task.scope <> 'service' or task.type in ('stop', 'service_gc') then
        return null;
    end if;
    return coalesce(
        (select type || ' ' || id from towline.tasks
         where service_id = task.service_id and state in ('queued', 'running') and towline.interrupts(type) and seq > task.seq
           and not towline.names_wrong_tenant(body, tenant_id)
         order by seq limit 1),
        (select type || ' ' || id from towline.tasks
         where tenant_id = task.tenant_id and state in ('queued', 'running') and type = 'delete_tenant' and seq > task.seq
         order by seq limit 1));
end $$;

-- The last upgrade that stands behind a task, with its configs.
create function towline.upgrade_behind(task towline.tasks) returns jsonb
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
    return (select jsonb_build_object('id', id, 'configs', body -> 'configs') from towline.tasks
            where service_id = task.service_id and state in ('queued', 'running') and type = 'rolling_upgrade' and seq > task.seq
              and not towline.names_wrong_tenant(body, tenant_id)
            order by seq desc limit 1);
end $$;

-- The first of a tenant's own unfinished tasks after a place in line. Both are null if there is none.
create function towline.next_barrier(tenant text, after bigint, out id text, out seq bigint)
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
    select t.id, t.seq into id, seq from towline.tasks t
    where tenant_id = tenant and state in ('queued', 'running') and scope = 'tenant' and t.seq > after order by t.seq limit 1;
end $$;

-- A task or gate that this task has to wait for, or null when its turn has come.
create function towline.blocking_task_or_gate(task towline.tasks) returns text
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    obstacle text;
begin
    if task.scope = 'service' then
        obstacle := nullif(towline.head_of_line(task.service_id), task.id);
    elsif task.scope = 'tenant' then
        obstacle := (select id from towline.tasks
                     where tenant_id = task.tenant_id and finished_at is null and seq < task.seq order by seq limit 1);
    else
        -- In the group's index the unfinished members come last.
        obstacle := (select id from (select id, finished_at from towline.tasks where group_id = task.id
                                     order by (finished_at is null) desc limit 1) member where finished_at is null);
    end if;
    if obstacle is null then
        obstacle := (select id from towline.next_barrier(task.tenant_id, 0) where seq < task.seq);
    end if;
    if obstacle is not null or task.group_id is null then
        return obstacle;
    end if;

    -- With `pending = true` the primary key would do as well, and walk past all that have ended.
    obstacle := coalesce(
        (select prerequisite_id from towline.task_prerequisites p where task_id = task.id and pending >= true
            and (select finished_at is null from towline.tasks where id = p.prerequisite_id) order by pending limit 1),
        (select awaited_id from towline.gate_waits where waiter_id = task.id order by awaited_id limit 1));
    return case when obstacle is not null and towline.interrupter(task) is null then obstacle end;
end $$;

-- A task that this one has to wait for, or null when its turn has come.
create or replace function towline.blocker(task towline.tasks) returns text language plpgsql stable as $$
begin
    return towline.behind_gates(towline.blocking_task_or_gate(task));
end $$;

-- Makes runnable those of the given tasks whose turn has come, and returns a ticket for each. The
-- caller has locked them.
create function towline.promote_locked(ids text[]) returns jsonb
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    task towline.tasks;
    ready text[] := '{}';
    tickets jsonb[] := '{}';
begin
    for task in select * from towline.tasks where id = any(ids) loop
        continue when towline.blocking_task_or_gate(task) is not null;
        ready := array_append(ready, task.id);
        tickets := array_append(tickets, jsonb_build_object('id', task.id, 'traceparent', task.traceparent));
        -- A member that is let through early must find that it still waits, also on a worker that knows no gates.
        if task.group_id is not null then
            insert into towline.task_prerequisites
            select task.id, towline.behind_gates(awaited_id), false from towline.gate_waits where waiter_id = task.id
            on conflict do nothing;
        end if;
    end loop;
    if ready <> '{}' then
        update towline.tasks set runnable_at = clock_timestamp() where id = any(ready);
    end if;
    return to_jsonb(tickets);
end $$;

-- Makes runnable those candidates whose turn has come, and returns a ticket for each.
create or replace function towline.promote(candidates text[]) returns jsonb
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan set lock_timeout = '500ms' as $$
begin
    if array_remove(candidates, null) = '{}' then
        return '[]';
    end if;
    -- Two tasks that end together may each see the other as unfinished. The lock makes one of
    -- them look again after the other has committed.
    begin
        return towline.promote_locked(array(
            select id from towline.tasks where id = any(candidates) and state = 'queued' and runnable_at is null
            order by seq for no key update));
    exception when lock_not_available then
        -- Someone else's transaction has one of them. Rescue promotes that one when it is free again.
        return towline.promote_locked(array(
            select id from towline.tasks where id = any(candidates) and state = 'queued' and runnable_at is null
            for no key update skip locked));
    end;
end $$;

-- The first task of each line among a tenant's tasks after a place in line, up to and with its next barrier.
create function towline.fronts_after(tenant text, after bigint) returns text[]
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    last bigint := coalesce((select seq from towline.next_barrier(tenant, after)), 9223372036854775807);
begin
    return array(
        with stretch as materialized (
            select id, seq, coalesce(service_id, '.' || id) as line from towline.tasks
            where tenant_id = tenant and finished_at is null and seq > after and seq <= last order by seq)
        select distinct on (line) id from stretch order by line, seq);
end $$;

-- The tasks that stood right behind one which has just ended.
create function towline.make_way(task towline.tasks) returns text[]
language plpgsql set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    waiters text[];
begin
    if task.scope = 'tenant' then
        return towline.fronts_after(task.tenant_id, task.seq);
    end if;
    if task.group_id is not null then
        with met as (update towline.task_prerequisites set pending = false where prerequisite_id = task.id returning task_id)
        select array(select task_id from met) into waiters;
        waiters := waiters || towline.pass_gates(task);
    end if;
    return waiters || array[
        towline.head_of_line(task.service_id), task.group_id, (select id from towline.next_barrier(task.tenant_id, 0))];
end $$;

-- Ends a task, and returns those whose turn may have come.
create function towline.end_task(task_id text, outcome jsonb) returns text[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks;
begin
    update towline.tasks set
        state = outcome ->> 'state', code = outcome ->> 'code', message = outcome ->> 'message',
        release = coalesce((outcome ->> 'release')::integer, release), rolled_back_to = (outcome ->> 'rolled_back_to')::integer,
        finished_at = clock_timestamp(), password = null, decision = null, lease_until = null
    where id = end_task.task_id returning * into task;
    perform towline.announce(task);
    return towline.make_way(task);
end $$;

-- Records the outcome of a task, and returns tickets for those that waited for it. The caller
-- holds the order lock.
create or replace function towline.conclude(task_id text, outcome jsonb) returns jsonb language plpgsql as $$
begin
    return towline.promote(towline.end_task(task_id, outcome));
end $$;

-- Called by intake, under the order lock, for the tasks that it has just added.
create function towline.admit_batch(ids text[]) returns jsonb
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    candidates text[];
    hurried text[];
begin
    perform towline.announce(t) from towline.tasks t where id = any(ids) and (state = 'rejected') is true;

    with added as materialized (select id, type, scope, service_id, tenant_id from towline.tasks where id = any(ids)),
         lines as materialized (
             select towline.head_of_line(service_id) as head, bool_or(towline.interrupts(type) or type = 'rolling_upgrade') as hurries
             from added where scope = 'service' group by service_id)
    select array(select head from lines) || array(select id from added where scope <> 'service'),
           array(select head from lines where hurries) || array(
               select unnest(towline.fronts_after(tenant_id, 0)) from added where type = 'delete_tenant' group by tenant_id)
    into candidates, hurried;

    -- A backoff ends early, so that the task can see what stands behind it.
    update towline.tasks set runnable_at = null where id = any(array(
        select id from towline.tasks where id = any(hurried) and (state = 'queued' and runnable_at > clock_timestamp()) is true
        for no key update skip locked));
    return towline.promote(candidates || hurried);
end $$;

-- Claiming.
--
-- Every task that has run leaves a dead entry in the index of running ones. A plain index scan marks
-- those, so that the next skips them. A bitmap scan doesn't, and reads them all until the next vacuum.

alter function towline.decide set enable_bitmapscan = off;
alter function towline.forget set enable_bitmapscan = off;
alter function towline.postpone set enable_bitmapscan = off;

-- Locks the longest runnable task of the first tenant, in the order of ids, from a given one on.
create function towline.lock_runnable(first_tenant text, types text[], due timestamptz) returns towline.tasks
language plpgsql set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    task towline.tasks;
begin
    select * into task from towline.tasks
    where coalesce(tenant_id, '') >= first_tenant and state = 'queued' and runnable_at <= due and type = any(types)
    order by coalesce(tenant_id, ''), runnable_at limit 1 for no key update skip locked;
    return task;
end $$;

-- Takes the lease of one task: a lapsed one if there is any. Otherwise tenants take turns, so that
-- one's backlog doesn't stand before another's task. Each connection remembers whose turn is next.
create or replace function towline.claim(worker text, types text[], term interval, min_age interval) returns jsonb
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    task towline.tasks;
    lapsed boolean;
    due timestamptz := clock_timestamp() - min_age;
begin
    perform towline.skip_flush();
    select * into task from towline.tasks
    where state = 'running' and lease_until < now() and type = any(types) limit 1 for no key update skip locked;
    lapsed := found;
    if not lapsed then
        task := towline.lock_runnable(coalesce(current_setting('towline.next_tenant', true), ''), types, due);
        if task.id is null then
            task := towline.lock_runnable('', types, due);
        end if;
        if task.id is null then
            return null;
        end if;
        -- A space sorts before every character of an id, so this is the least text after this tenant's.
        perform set_config('towline.next_tenant', coalesce(task.tenant_id, '') || ' ', false);
    end if;

    update towline.tasks t set
        state = 'running', worker_id = worker, lease = t.lease + 1, lease_until = clock_timestamp() + term,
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
        'queued_seconds', extract(epoch from task.started_at - task.created_at));
end $$;

-- Extends the given leases, and returns each that still holds, with the orders for its task.
create or replace function towline.renew(worker text, ids text[], leases integer[], waits bigint[], term interval) returns jsonb
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    renewed jsonb;
begin
    perform towline.skip_flush();
    -- A locked task is being ended or cancelled. Waiting for it could deadlock with `cancel`.
    with free as (select id from towline.tasks where id = any(ids) for no key update skip locked)
    update towline.tasks t set lease_until = clock_timestamp() + term, waited_ms = held.waited
    from unnest(ids, leases, waits) held (id, lease, waited) join free using (id)
    where t.id = held.id and t.lease = held.lease and t.worker_id = worker and t.state = 'running';

    select coalesce(jsonb_agg(jsonb_build_array(
        jsonb_build_object('id', t.id, 'worker_id', worker, 'lease', t.lease),
        jsonb_build_object(
            'left_seconds', extract(epoch from t.lease_until - clock_timestamp()),
            'cancel', t.cancel_requested,
            'interrupter', towline.interrupter(t),
            'upgrade', towline.upgrade_behind(t)))), '[]')
    into renewed from towline.tasks t where t.id = any(ids) and t.worker_id = worker and t.state = 'running';
    return renewed;
end $$;

-- Cancelling.

create table towline.cancellations (
    id bigint primary key generated always as identity,
    task_id text not null,
    constraint cancelling_needs_the_right_to_update_tasks check (has_table_privilege('towline.tasks', 'update'))
);
comment on table towline.cancellations is 'What towline.cancel() has asked for, until its transaction commits.';
-- The constraint decides who may, so that a role which could cancel before needs no new grant.
grant insert on towline.cancellations to public;

-- A queued task ends; a running one is asked to. It happens as the caller's transaction commits,
-- and until then nothing is locked. Returns how many unfinished tasks it concerns.
create or replace function towline.cancel(task_id text) returns integer
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    reached integer;
begin
    if not has_table_privilege('towline.tasks', 'update') then
        raise insufficient_privilege using message = 'permission denied for table tasks';
    end if;
    select count(*) filter (where finished_at is null) into reached
    from towline.tasks where id = cancel.task_id or group_id = cancel.task_id;
    if reached > 0 then
        set constraints towline.carry_out_cancellation deferred;
        insert into towline.cancellations (task_id) values (cancel.task_id);
    end if;
    return reached;
end $$;

-- It doesn't take the order lock, because the caller may yet hold its transaction open: by `set
-- constraints`, or by preparing it. Rescue promotes a task that a race with intake leaves behind.
create function towline.carry_out_cancellation() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set jit = off as $$
declare
    task record;
    successor text;
    candidates text[] := '{}';
begin
    -- All are locked at once, and in the order that `promote` takes. Otherwise workers would go on
    -- claiming members, and each that ended would hold a connection while it waited for the group.
    perform from towline.tasks where (id = new.task_id or group_id = new.task_id) and (finished_at is null) is true
    order by seq for no key update;
    for task in select id, state, scope, decision is not null as has_decided from towline.tasks
                where (id = new.task_id or group_id = new.task_id) and (finished_at is null) is true order by seq desc
    loop
        if task.state = 'running' or task.scope = 'group' then
            update towline.tasks set cancel_requested = true where id = task.id;
            continue;
        end if;
        foreach successor in array towline.end_task(task.id, jsonb_build_object(
            'state', 'cancelled', 'code', 'cancelled', 'message',
            case when task.has_decided then 'cancelled midway; what it had changed stays'
                 else 'cancelled before it changed anything' end))
        loop
            candidates := array_append(candidates, successor);
        end loop;
    end loop;
    perform towline.promote(candidates);
    delete from towline.cancellations where id = new.id;
    return null;
end $$;
create constraint trigger carry_out_cancellation after insert on towline.cancellations
    deferrable initially deferred for each row execute function towline.carry_out_cancellation();
-- Or any role could run it from a trigger of its own. Ours fires without this right.
revoke execute on function towline.carry_out_cancellation from public;
