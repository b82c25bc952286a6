-- A platform's open transaction holds up only what it touches.

-- A worker soon gives up on other locks. This one is only ever held for a moment's work.
alter function towline.lock_order set lock_timeout = 0;

-- Domains.

create table towline.domain_locks (name text collate "C" primary key);
comment on table towline.domain_locks is
    'Rows to lock while a domain is claimed, and of no meaning otherwise. A bulk import would run out of advisory locks.';

-- A wildcard locks its whole zone, and any other domain only itself. It runs with its owner's
-- rights, because a platform's role may have no grant on the newer table.
create function towline.lock_domain(wanted text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    zone text := towline.zone(wanted);
    label text := towline.first_label(wanted);
begin
    if label = '*' then
        perform pg_advisory_xact_lock(hashtext('towline.domains'), hashtext(zone));
        return;
    end if;
    perform pg_advisory_xact_lock_shared(hashtext('towline.domains'), hashtext(zone));
    -- The conflict locks a row that is there already, although nothing is written to it.
    insert into towline.domain_locks values (label || zone) on conflict (name) do update set name = excluded.name where false;
end $$;

create or replace function towline.claim_domain(wanted text, tenant text) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    wanted_zone text := towline.zone(wanted);
    wanted_label text := towline.first_label(wanted);
begin
    perform towline.lock_domain(wanted);
    if exists (select from towline.domain_owners where zone = wanted_zone and label in (wanted_label, '*') and tenant_id <> tenant)
        or (wanted_label = '*' and exists (select from towline.domain_owners where zone = wanted_zone and tenant_id <> tenant))
    then
        raise exclusion_violation using message = format('domain %s belongs to another tenant', wanted);
    end if;
end $$;

-- True if there may be more.
create function towline.expire_domain_locks() returns boolean language plpgsql as $$
declare
    batch constant integer := 2000;
    deleted integer;
begin
    delete from towline.domain_locks
    where name = any(array(select name from towline.domain_locks limit batch for update skip locked));
    get diagnostics deleted = row_count;
    return deleted = batch;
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

-- Ends a task, and returns those whose turn may have come. The caller holds the order lock.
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

-- The tasks that stood right behind one which has just ended.
create function towline.make_way(task towline.tasks) returns text[]
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    if task.scope = 'tenant' then
        return towline.fronts_of_tenant(task.tenant_id);
    end if;
    return array[
        towline.head_of_line(task.service_id),
        task.group_id,
        (select id from towline.tasks where tenant_id = task.tenant_id and finished_at is null and scope = 'tenant'
         order by seq limit 1)]
        || array(select p.task_id from towline.task_prerequisites p where prerequisite_id = task.id);
end $$;

-- Records the outcome of a task, and returns tickets for those that waited for it. The caller
-- holds the order lock.
create or replace function towline.conclude(task_id text, outcome jsonb) returns jsonb language plpgsql as $$
begin
    return towline.promote(towline.end_task(task_id, outcome));
end $$;

-- Everyone waits while this holds the order lock, so it fails rather than wait long for a row.
create function towline.carry_out_cancellation() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set jit = off set lock_timeout = '2s' as $$
declare
    task record;
    successor text;
    candidates text[] := '{}';
begin
    perform towline.lock_order(alone => true);
    for task in select id, state, scope, decision is not null as has_decided from towline.tasks
                where (id = new.task_id or group_id = new.task_id) and state in ('queued', 'running')
                order by seq desc for no key update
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

-- Naming who is in the way.

-- It leaves out the session's statement, which may hold a secret.
create function towline.describe_session(session integer) returns text language sql stable return case
    when session = 0 then 'a prepared transaction'
    else format('session %s', session) || coalesce((
        select ' (' || concat_ws(', ', 'user ' || usename, 'application ' || nullif(application_name, ''),
                                 'in a transaction since ' || towline.rfc3339(xact_start)) || ')'
        from pg_stat_activity where pid = session), '') end;

-- The session at the end of the chain that this one waits for, if it waits for a lock.
create function towline.blocking_session(waiting integer) returns integer language sql return (
    with recursive chain (pid) as (
        select unnest(pg_blocking_pids(waiting))
        union select unnest(pg_blocking_pids(pid)) from chain)
    select pid from chain left join pg_stat_activity using (pid)
    order by cardinality(pg_blocking_pids(pid)), xact_start limit 1);
