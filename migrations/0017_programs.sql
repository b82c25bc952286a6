-- A task is a stored program, and a release that replaces good pods is a candidate until it is seen up.

alter table towline.service_states add stable integer;
comment on column towline.service_states.stable is
    'While `release` is a candidate, whose pods have not been seen up: the release that it is to replace. Otherwise null.';

-- These are the upgrades that were cut short before this migration, or are under way.
update towline.service_states s set stable = before.number
from towline.releases latest
join towline.tasks t on t.id = latest.task_id and t.state in ('queued', 'running', 'cancelled', 'superseded')
join towline.releases before on before.service_id = latest.service_id and before.number = latest.number - 1
where latest.service_id = s.service_id and latest.number = s.release and s.open and latest.cause <> 'start'
  and before.good and not latest.good and before.revision <> latest.revision;

-- A candidate that a program has left behind may be halfway through any of its steps, so it needs a
-- worker that knows programs.
create or replace function towline.format_needed(task towline.tasks) returns integer
language plpgsql stable set enable_seqscan = off set jit = off as $$
declare
    state towline.service_states;
    maker text;
begin
    if task.scope = 'tenant' then
        return greatest(task.format, (select max(format) from towline.service_states where tenant_id = task.tenant_id));
    end if;
    select * into state from towline.service_states where service_id = task.service_id;
    if state.stable is not null then
        maker := (select task_id from towline.releases where service_id = state.service_id and number = state.release);
        state.format := greatest(state.format, coalesce((select format from towline.tasks where id = maker), 2));
    end if;
    return greatest(task.format, state.format, towline.definition_format(task.service_id));
end $$;

-- Locks a task's row, and returns it if the lease is still the caller's.
create function towline.lock_held(task_id text, worker text, held integer) returns towline.tasks
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks;
begin
    select * into task from towline.tasks where id = task_id for no key update;
    if (task.state, task.worker_id, task.lease) is distinct from ('running', worker, held) then
        return null;
    end if;
    return task;
end $$;

-- Commits a task's program, before its first write to the cluster. Returns the service's release
-- (0 for none), or null when the lease is no longer the caller's.
create or replace function towline.decide(task_id text, worker text, held integer, decided jsonb, change jsonb, keep integer)
returns integer language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
    state towline.service_states;
    appended jsonb := change -> 'append';
    wanted text;
begin
    if task.id is null then
        return null;
    end if;

    insert into towline.service_states as s (service_id, open, stable)
    values (task.service_id, (change ->> 'open')::boolean, (change ->> 'stable')::integer)
    on conflict (service_id) do update set open = excluded.open, stable = excluded.stable returning * into state;
    if (change ->> 'current_is_ready')::boolean then
        update towline.releases set good = true where service_id = state.service_id and number = state.release and not good;
    end if;

    if (change ->> 'unrelease')::boolean then
        update towline.service_states set release = null where service_id = state.service_id returning * into state;
    elsif appended <> 'null' then
        insert into towline.releases (service_id, number, task_id, cause, restores, revision, spec, good)
        values (state.service_id, state.last_release + 1, task.id, change ->> 'cause', (change ->> 'restores')::integer,
                appended #>> '{pod,revision}', appended,
                exists (select from towline.releases
                        where service_id = state.service_id and good and revision = appended #>> '{pod,revision}'));
        update towline.service_states set
            release = last_release + 1, last_release = last_release + 1, collected = false,
            format = greatest(case when not collected then format end, (change ->> 'format')::integer, 1),
            tenant_id = appended #>> '{identity,tenant_id}', namespace = appended #>> '{identity,namespace}'
        where service_id = state.service_id returning * into state;
        delete from towline.releases where service_id = state.service_id and number <= state.release - keep
            and number is distinct from state.stable
            and number <> (select coalesce(max(number), 0) from towline.releases where service_id = state.service_id and good);
    end if;

    for wanted in select jsonb_array_elements_text(change -> 'domains')
                  except select domain from towline.served_domains where service_id = state.service_id order by 1
    loop
        perform towline.claim_domain(wanted, state.tenant_id);
        insert into towline.served_domains values (wanted, state.service_id, state.tenant_id);
    end loop;

    update towline.tasks set
        decision = decided, format = greatest(format, (decided ->> 'format')::integer), waited_ms = 0,
        release = coalesce(release, state.release)
    where id = task.id;
    return coalesce(state.release, 0);
end $$;

-- Stores a program's cursor, and the writes so far. False when the lease is no longer the caller's.
create function towline.checkpoint(task_id text, worker text, held integer, program jsonb, written jsonb) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = program, format = greatest(format, (program ->> 'format')::integer) where id = task.id;
    update towline.service_states set writes = written where service_id = task.service_id;
    return true;
end $$;

-- Forgets the releases of what a clean-up task is about to remove, and keeps its names taken. The
-- state row stays, so that an object which a deposed worker creates late is still known to be
-- unwanted. False when the lease is no longer the caller's.
create or replace function towline.forget(task_id text, worker text, held integer, decided jsonb) returns boolean
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
    services text[];
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = decided, format = greatest(format, (decided ->> 'format')::integer) where id = task.id;
    if task.scope = 'tenant' then
        insert into towline.used_namespaces as used (namespace, tenant_id, is_being_cleared)
        select unnest(towline.namespaces_of(task.tenant_id)), task.tenant_id, true
        on conflict (namespace) do update set is_being_cleared = true, cleared_at = null where used.tenant_id = task.tenant_id;
    end if;
    services := towline.services_to_clear(task);
    update towline.service_states set open = false, collected = true, release = null, stable = null, writes = '[]'
    where service_id = any(services);
    delete from towline.releases where service_id = any(services);
    -- Nothing that the mirror watches changes when a closed service goes.
    perform towline.store_status((service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services) and status = 'closed';
    return true;
end $$;

-- Ends a task for the holder of its lease, together with what it found out about its service.
-- Null when the lease is no longer the caller's.
create or replace function towline.finish(task_id text, worker text, held integer, outcome jsonb, learned jsonb) returns jsonb
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks;
begin
    perform towline.lock_order(alone => (select scope = 'tenant' from towline.tasks where id = finish.task_id));
    task := towline.lock_held(finish.task_id, worker, held);
    if task.id is null then
        return null;
    end if;
    if learned ?| '{writes,is_stable,ready_release}' then
        update towline.service_states set
            writes = coalesce(learned -> 'writes', writes),
            -- A worker of format 1 says only that the release is ready.
            stable = case when not (learned ? 'is_stable' or task.format = 1 and learned ? 'ready_release') then stable end
        where service_id = task.service_id;
    end if;
    if learned ? 'ready_release' then
        update towline.releases set good = true
        where service_id = task.service_id and number = (learned ->> 'ready_release')::integer and not good;
    end if;
    if learned ? 'domains' then
        delete from towline.served_domains where service_id = task.service_id and not learned -> 'domains' ? domain;
    end if;
    -- A worker of format 1 says it by the name of its decision.
    if learned ? 'names_are_free' or task.decision ? 'clean_up' and outcome ->> 'state' = 'succeeded' then
        perform towline.release_names(task);
    end if;
    return towline.conclude(finish.task_id, outcome);
end $$;

-- Puts a running task back at the head of its line. False when the lease is no longer the caller's.
create or replace function towline.postpone(
    task_id text, worker text, held integer, reason text, delay interval, costs boolean, waited bigint)
returns boolean language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
    said text := task.message;
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set
        state = 'queued', message = reason, errors = errors + costs::integer, waited_ms = waited, lease_until = null,
        -- With no delay it keeps its age, and so goes before what became runnable later.
        runnable_at = case when delay = '0' or cancel_requested then runnable_at else clock_timestamp() + delay end
    where id = postpone.task_id returning * into task;
    if said <> reason then
        perform towline.announce(task);
    end if;
    return true;
end $$;

-- What a task needs to know about a service, from one snapshot. With null for `parts` it reads no
-- definition. It is json, because jsonb would encode the release again at each level.
create or replace function towline.read_service(service text, parts text[], whole_release boolean, most_bytes integer) returns json
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    definition json;
    fault json;
    state towline.service_states;
    stable_release json;
begin
    if parts is not null then
        select * into definition, fault from towline.read_definition(service, parts, most_bytes);
    end if;
    select * into state from towline.service_states where service_id = service;
    if state.stable is not null and whole_release then
        select json_build_object('number', number, 'good', good, 'release', spec) into stable_release
        from towline.releases where service_id = service and number = state.stable;
    end if;
    return json_build_object(
        'format', coalesce(state.format, 1),
        'salt', (select salt from towline.pool),
        'defined_for', (select tenant_id from towline.services where id = service),
        'namespace', coalesce(state.namespace, towline.namespace_of(service)),
        'definition', definition,
        'fault', fault,
        'stable', stable_release,
        'state', case when state.service_id is not null then json_build_object(
            'open', state.open, 'collected', state.collected, 'writes', state.writes,
            'tenant_id', state.tenant_id, 'namespace', state.namespace,
            'current', (select json_build_object('number', number, 'good', good, 'release',
                                                 case when whole_release then spec else towline.release_outline(spec) end)
                        from towline.releases where service_id = service and number = state.release)) end,
        'dependants', (
            select coalesce(jsonb_object_agg(d.service_id, released.imported), '{}')
            from towline.dependencies d, lateral (
                select r.spec #> array['pod', 'spec', 'imports', service] as imported from towline.releases r
                where r.service_id = d.service_id and r.revision is not null
                  and r.number = (select release from towline.service_states where service_id = d.service_id and open)
                limit 1) released
            where 'exports' = any(parts) and d.depends_on = service));
end $$;
