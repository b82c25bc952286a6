-- What a task was queued for, and the definition that it keeps once it has begun.
--
-- Marks are written and read as transactions commit, so that nobody waits for one that is still open.

create function towline.mark_definition() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    services text[];
    service text;
begin
    if tg_table_name = 'services' then
        services := array[old.id, nullif(new.id, old.id)];
    elsif tg_table_name = 'app_env' then
        services := array(
            select id from towline.services s where (tenant_id, app) in ((old.tenant_id, old.app), (new.tenant_id, new.app))
               and (select written_by from towline.definition_marks where service_id = s.id)
                   is distinct from pg_current_xact_id()::text
            order by id);
    else
        services := array[old.service_id, nullif(new.service_id, old.service_id)];
    end if;
    foreach service in array array_remove(services, null) loop
        -- A version may be of any length, and a group's task copies thousands.
        insert into towline.definition_marks as mark
        select id, tenant_id, image,
               case when length(version) > 200 then left(version, 160) || md5(version) else version end,
               pg_current_xact_id()
        from towline.services where id = service
        on conflict (service_id) do update
        set tenant_id = excluded.tenant_id, image = excluded.image, version = excluded.version,
            written_by = excluded.written_by
        where mark is distinct from excluded;
        if not found and tg_table_name = 'services' then
            delete from towline.definition_marks
            where service_id = service and not exists (select from towline.services where id = service);
        end if;
    end loop;
    return null;
end $$;

do $$
declare
    part text;
begin
    foreach part in array '{services,dependencies,ports,env,config_files,volumes,probes,node_selectors,tolerations,
                            autoscaling,http_rules,tcp_rules,plugins,plugin_env,endpoints,app_env}'::text[]
    loop
        -- Sealing changes how a value is stored, and not what is defined.
        execute format($trigger$
            create constraint trigger mark_definition after insert or update or delete on towline.%I
            deferrable initially deferred for each row
            when (current_setting('towline.is_sealing', true) is distinct from 'on')
            execute function towline.mark_definition()$trigger$, part);
    end loop;
end $$;

create function towline.as_queued(mark towline.definition_marks) returns jsonb language sql immutable
return jsonb_build_object('image', mark.image, 'version', mark.version, 'written_by', mark.written_by);

-- The marks of the services that a body names, or else of all of its tenant's.
create function towline.marks_for(body jsonb) returns jsonb language plpgsql stable as $$
declare
    -- A larger group is refused.
    most constant integer := 10000;
    named constant text[] := array(
        select id #>> '{}' from (select body -> 'service_id'
                                 union all select jsonb_path_query(body, '$.services[*].service_id')) ids (id)
        where jsonb_typeof(id) = 'string' and id <> '""' limit most + 1);
begin
    if named = '{}' and jsonb_typeof(body -> 'tenant_id') = 'string' then
        return (select jsonb_object_agg(service_id, towline.as_queued(mark::towline.definition_marks))
                from (select * from towline.definition_marks where tenant_id = body ->> 'tenant_id' limit most) mark);
    end if;
    return (select jsonb_object_agg(service_id, towline.as_queued(mark))
            from towline.definition_marks mark where service_id = any(named));
end $$;

-- A transaction may queue a task first and write the definition afterwards. So the first call only asks for a second,
-- which comes after all the triggers that are pending, and so after the transaction's own marks.
create function towline.record_queued_for() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    update towline.inbox set queued_for = case when tg_op = 'INSERT' then 'null' else towline.marks_for(body) end
    where seq = new.seq;
    return null;
end $$;

create constraint trigger ask_for_marks after insert on towline.inbox deferrable initially deferred
    for each row execute function towline.record_queued_for();
create constraint trigger record_marks after update of queued_for on towline.inbox deferrable initially deferred
    for each row when (new.queued_for = 'null') execute function towline.record_queued_for();

-- The type and id of the last task behind this one that may release something else. `is_unsettled` says that there is
-- none, but that a task for the service is still in the inbox.
create function towline.later_upgrade(task_id text) returns jsonb language plpgsql stable as $$
declare
    task towline.tasks := (select t from towline.tasks t where id = task_id);
    later constant text := (select type || ' ' || id from towline.last_rival(task));
begin
    return jsonb_build_object('task', later, 'is_unsettled', later is null and exists (
        select from towline.inbox where queued_for ? task.service_id));
end $$;

-- False when the lease is no longer the caller's.
create function towline.keep_definition(task_id text, worker text, token integer, definition text, sealed boolean)
returns boolean language plpgsql as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
begin
    if task.id is null then
        return false;
    end if;
    insert into towline.kept_definitions values (task.id, definition, sealed) on conflict do nothing;
    update towline.tasks set keeps_definition = true where id = task.id;
    return true;
end $$;

-- It runs with its owner's rights, because a platform's role can end a task by cancelling it.
create function towline.drop_kept_definition() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    delete from towline.kept_definitions where task_id = new.id;
    return null;
end $$;

create trigger drop_kept_definition after update of finished_at on towline.tasks
    for each row when (new.keeps_definition and new.finished_at is not null)
    execute function towline.drop_kept_definition();
