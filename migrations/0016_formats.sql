-- Formats that can grow: a task records the format that it needs, and only a worker that knows it
-- takes the task. What SQL needs to know of a task's type is stored with the task.

-- Running workers take these in any order, so they are locked together before the first change.
do $$
begin
    perform towline.lock_order(alone => true);
    lock table towline.tasks, towline.service_states, towline.workers, towline.tenants;
end $$;

alter table towline.tasks
    add format integer not null default 1,
    add precedence text,
    add yields boolean;
comment on column towline.tasks.format is 'A worker must know this format to take the task.';
comment on column towline.tasks.precedence is
    'When it ends the waiting of the tasks before it: always, if_valid, if_different, or null for never.';
comment on column towline.tasks.yields is 'Whether a task behind it can end its waiting.';
comment on column towline.tasks.decision is 'The task''s program, so that a later attempt goes on from there.';

alter table towline.service_states add format integer not null default 1;
comment on column towline.service_states.format is 'The newest format among the service''s releases.';

-- The newest format that anything in this schema can need.
create function towline.newest_format() returns integer language sql immutable return 2;

-- The format that a service's definition needs: that of the newest column which it, or a service
-- that it imports from, has set.
create function towline.definition_format(service text) returns integer language sql stable return 1;

create function towline.format_needed(task towline.tasks) returns integer
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    if task.scope = 'tenant' then
        return greatest(task.format, (select max(format) from towline.service_states where tenant_id = task.tenant_id));
    end if;
    return greatest(task.format, towline.definition_format(task.service_id),
                    (select format from towline.service_states where service_id = task.service_id));
end $$;

-- A grant on all tables covers only those that existed then. So that such a role keeps working, it
-- gets on a new table what it has on towline.tasks.
create function towline.grant_as_on_tasks(new_table regclass) returns void language plpgsql as $$
declare
    granted record;
begin
    for granted in
        select privilege_type, case when grantee = 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl)
        where oid = 'towline.tasks'::regclass and privilege_type in ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    loop
        execute format('grant %s on %s to %s', granted.privilege_type, new_table, granted.role);
    end loop;
end $$;

-- Who interrupts whom.

-- Workers of format 1 don't fill in these columns, and know only these types.
create function towline.describe_older_type() returns trigger language plpgsql as $$
begin
    new.yields := new.scope = 'service' and new.type not in ('stop', 'service_gc');
    new.precedence := case
        when new.type in ('stop', 'service_gc', 'delete_tenant') then 'always'
        when new.type = 'rollback' then 'if_valid'
        when new.type = 'rolling_upgrade' then 'if_different' end;
    return new;
end $$;
create trigger describe_older_type before insert or update of yields on towline.tasks
    for each row when (new.yields is null) execute function towline.describe_older_type();
update towline.tasks set yields = null where finished_at is null;

drop index towline.tasks_interrupting, towline.tasks_upgrading, towline.tasks_deleting_tenant;
create index tasks_interrupting on towline.tasks (service_id, precedence, seq)
    where state in ('queued', 'running') and precedence is not null;
create index tasks_interrupting_a_tenant on towline.tasks (tenant_id, seq)
    where state in ('queued', 'running') and precedence = 'always' and service_id is null;

-- The first few tasks of that precedence that stand behind a task in its line.
create function towline.first_behind(task towline.tasks, wanted text, most integer) returns setof towline.tasks
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
    return query
    select * from towline.tasks
    where service_id = task.service_id and state in ('queued', 'running') and precedence = wanted and seq > task.seq
      and not towline.names_wrong_tenant(body, tenant_id)
    order by seq limit most;
end $$;

-- The type and id of a task behind this one that ends its waiting, whatever that task then finds.
create function towline.successor(task towline.tasks) returns text
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
    if not task.yields then
        return null;
    end if;
    return coalesce(
        (select type || ' ' || id from towline.first_behind(task, 'always', 1)),
        (select type || ' ' || id from towline.tasks
         where tenant_id = task.tenant_id and state in ('queued', 'running') and precedence = 'always' and service_id is null
           and seq > task.seq order by seq limit 1));
end $$;

-- The last task behind this one that ends its waiting if it would release something else.
create function towline.last_rival(task towline.tasks) returns setof towline.tasks
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
    return query
    select * from towline.tasks
    where service_id = task.service_id and state in ('queued', 'running') and precedence = 'if_different' and seq > task.seq
      and not towline.names_wrong_tenant(body, tenant_id)
    order by seq desc limit 1;
end $$;

-- All that may end a task's waiting. Only a worker can tell whether a contender does.
create function towline.interrupts_of(task towline.tasks) returns jsonb language plpgsql stable as $$
begin
    return jsonb_build_object(
        'cancel', task.cancel_requested,
        'successor', towline.successor(task),
        'contenders', array(
            select jsonb_build_object('id', id, 'type', type, 'body', body)
            from (select * from towline.first_behind(task, 'if_valid', 8) union all select * from towline.last_rival(task)) behind
            where task.yields));
end $$;

-- A task behind this one that may make its waiting pointless, though this one has read nothing yet.
create or replace function towline.interrupter(task towline.tasks) returns text language plpgsql stable as $$
begin
    return coalesce(towline.successor(task),
                    (select type || ' ' || id from towline.first_behind(task, 'if_valid', 1) where task.yields));
end $$;

-- For workers of format 1: the last upgrade that stands behind a task, with its configs.
create or replace function towline.upgrade_behind(task towline.tasks) returns jsonb language plpgsql stable as $$
begin
    return (select jsonb_build_object('id', id, 'configs', body -> 'configs') from towline.last_rival(task));
end $$;

-- Adds tasks to the lines in the order given, and returns tickets for those that can run. A wait is
-- a pair of ids, of tasks or of the given gates. The caller holds the order lock.
create or replace function towline.take_in(tasks json, gates text[], waits json) returns jsonb
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    ids text[];
begin
    -- A task is ordered against the tenant that its service really has, whatever its body says.
    with added as (
        insert into towline.tasks (id, type, scope, precedence, yields, format, service_id, tenant_id, group_id, retry_of,
                                   event_id, username, body, password, digest, reply_to, correlation_id, traceparent,
                                   state, code, message, finished_at)
        select id, type, scope, precedence, yields, coalesce(format, 1), service_id,
               coalesce((select tenant_id from towline.services s where s.id = r.service_id),
                        (select tenant_id from towline.service_states s where s.service_id = r.service_id), tenant_id),
               group_id, retry_of, event_id, username, body, password, digest, reply_to, correlation_id, traceparent,
               state, code, message, case when state = 'rejected' then clock_timestamp() end
        from json_populate_recordset(null::towline.tasks, tasks) with ordinality r order by ordinality returning id)
    select array(select id from added) into ids;

    with pairs as materialized (
             select waiter, awaited, waiter in (select unnest(gates)) as gate_waits, awaited in (select unnest(gates)) as gate_is_awaited
             from json_array_elements(waits) pair, lateral (select pair ->> 0, pair ->> 1) ends (waiter, awaited)),
         direct as (insert into towline.task_prerequisites select waiter, awaited from pairs where not (gate_waits or gate_is_awaited)),
         gated as (insert into towline.gate_waits select waiter, awaited from pairs where gate_waits or gate_is_awaited)
    insert into towline.gates select waiter, count(*) from pairs where gate_waits group by waiter;

    return towline.admit_batch(ids);
end $$;
