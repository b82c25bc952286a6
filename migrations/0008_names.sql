-- Which namespace is whose, and how long a name stays taken.
--
-- Labels can be copied, so only the namespace tells a service's objects from a backup of them. A
-- namespace, a domain and a service's id stay their tenant's until a clean-up task has succeeded.

-- Running workers take these in any order, so they are locked together before the first change.
do $$
begin
    perform towline.lock_order(alone => true);
    lock table towline.tasks, towline.service_states, towline.task_prerequisites, towline.workers;
end $$;

create table towline.used_namespaces (
    namespace text primary key,
    tenant_id text collate "C" not null,
    has_pull_secret boolean not null default false,
    is_being_cleared boolean not null default false,
    cleared_at timestamptz
);
create index on towline.used_namespaces (tenant_id);
create index on towline.used_namespaces (cleared_at) where cleared_at is not null;
comment on table towline.used_namespaces is 'For whom Towline last wrote to each namespace. It outlives the tenant''s row.';
comment on column towline.used_namespaces.is_being_cleared is 'A delete_tenant has begun, and has not succeeded.';

insert into towline.used_namespaces (namespace, tenant_id)
select distinct on (namespace) namespace, tenant_id from towline.service_states where namespace is not null;
insert into towline.used_namespaces (namespace, tenant_id) select namespace, id from towline.tenants on conflict do nothing;
-- Only the ledger can tell of a pull secret here. One that has gone since is found out by the next registry task.
update towline.used_namespaces set has_pull_secret = true where tenant_id in (
    select tenant_id from towline.tasks where type = 'apply_registry_auth_secret' and body ->> 'action' = 'apply');

alter table towline.service_states add cleared_at timestamptz not null default now();
create index on towline.service_states (cleared_at) where namespace is null;
comment on column towline.service_states.namespace is 'Where its objects are. Null once a clean-up task has removed them all.';
comment on column towline.service_states.cleared_at is 'While the namespace is null: since when it has had no object.';

create function towline.default_namespace(tenant text) returns text language sql immutable return case
    when tenant ~ '^[a-z0-9-]+$' then tenant
    else rtrim(left(translate(lower(tenant), '_', '-'), 54), '-') || '-' || left(md5(tenant), 8) end;

-- It runs with its owner's rights, because a platform's role may have no grant on the newer table.
create or replace function towline.check_tenant() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    new.namespace := coalesce(new.namespace, towline.default_namespace(new.id));
    if exists (select from towline.service_states where namespace = new.namespace and tenant_id <> new.id) then
        perform towline.refuse(format(
            'namespace %s still holds services of another tenant, until service_gc or delete_tenant has succeeded for them',
            new.namespace));
    end if;
    if exists (select from towline.used_namespaces
               where namespace = new.namespace and tenant_id <> new.id and (has_pull_secret or is_being_cleared))
    then
        perform towline.refuse(format(
            'namespace %s belongs to another tenant until delete_tenant has succeeded for it', new.namespace));
    end if;
    return new;
end $$;
-- Or any role could run it from a trigger of its own. Ours fires without this right.
revoke execute on function towline.check_tenant from public;

create or replace function towline.check_service() returns trigger language plpgsql as $$
begin
    new.name := coalesce(new.name, new.id);
    if old.tenant_id <> new.tenant_id then
        perform towline.refuse(format('service %s belongs to another tenant, and a service never changes tenant', new.id));
    end if;
    if exists (select from towline.service_states
               where service_id = new.id and tenant_id <> new.tenant_id and (not collected or namespace is not null))
    then
        perform towline.refuse(format(
            'service %s belongs to another tenant, and a service never changes tenant; its id is free once it is deleted, '
            'and service_gc or delete_tenant has succeeded', new.id));
    end if;
    return new;
end $$;

-- Where a service's objects are, or would be.
create function towline.namespace_of(service text) returns text
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return coalesce(
        (select namespace from towline.service_states where service_id = service),
        (select namespace from towline.tenants where id = (select tenant_id from towline.services where id = service)));
end $$;

create function towline.is_released(service text) returns boolean
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return exists (select from towline.service_states where service_id = service and release is not null);
end $$;

-- The namespaces in which a tenant may have objects. Of one that is on no record, the default is assumed.
create function towline.namespaces_of(tenant text) returns text[]
language plpgsql stable set enable_seqscan = off set jit = off as $$
declare
    recorded text[] := array(
        select namespace from towline.used_namespaces where tenant_id = tenant
        union select namespace from towline.tenants where id = tenant);
begin
    if recorded = '{}' and not exists (select from towline.used_namespaces where namespace = towline.default_namespace(tenant)) then
        recorded := array[towline.default_namespace(tenant)];
    end if;
    return array(select name from unnest(recorded) name
                 where coalesce((select id = tenant from towline.tenants where namespace = name), true) order by name);
end $$;

-- Records that Towline is about to write to a namespace, and fails if that is another tenant's.
create function towline.use_namespace(name text, tenant text) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    -- A tenant's tasks run side by side, so the usual case must lock nothing.
    if exists (select from towline.used_namespaces
               where namespace = name and tenant_id = tenant and not is_being_cleared and cleared_at is null)
    then
        return;
    end if;
    insert into towline.used_namespaces as used (namespace, tenant_id) values (name, tenant)
    on conflict (namespace) do update set tenant_id = tenant, is_being_cleared = false, cleared_at = null
    where used.tenant_id = tenant or not (used.has_pull_secret or used.is_being_cleared);
    if not found or exists (select from towline.tenants where namespace = name and id <> tenant) then
        raise check_violation using constraint = 'namespace_is_the_tenants',
            message = format('namespace %s belongs to another tenant', name);
    end if;
end $$;

create function towline.record_pull_secret(name text, tenant text, is_there boolean) returns void language plpgsql as $$
begin
    perform towline.use_namespace(name, tenant);
    update towline.used_namespaces set has_pull_secret = is_there where namespace = name;
end $$;

create function towline.record_namespace() returns trigger language plpgsql as $$
begin
    perform towline.use_namespace(new.namespace, new.tenant_id);
    return null;
end $$;
create trigger record_namespace after update of namespace on towline.service_states
    for each row when (new.namespace is not null and (old.collected or new.namespace is distinct from old.namespace))
    execute function towline.record_namespace();

-- The services that a clean-up task removes.
create function towline.services_to_clear(task towline.tasks) returns text[]
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    if task.scope = 'service' then
        return array[task.service_id];
    end if;
    return array(select service_id from towline.service_states where tenant_id = task.tenant_id);
end $$;

-- Forgets the releases of what a clean-up task is about to remove, and keeps its names taken. The
-- state row stays, so that an object which a deposed worker creates late is still known to be
-- unwanted. False when the lease is no longer the caller's.
create or replace function towline.forget(task_id text, worker text, held integer, decided jsonb) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks;
    services text[];
begin
    update towline.tasks set decision = decided
    where id = forget.task_id and state = 'running' and worker_id = worker and lease = held returning * into task;
    if not found then
        return false;
    end if;
    if task.scope = 'tenant' then
        insert into towline.used_namespaces as used (namespace, tenant_id, is_being_cleared)
        select unnest(towline.namespaces_of(task.tenant_id)), task.tenant_id, true
        on conflict (namespace) do update set is_being_cleared = true, cleared_at = null where used.tenant_id = task.tenant_id;
    end if;
    services := towline.services_to_clear(task);
    update towline.service_states set open = false, collected = true, release = null, writes = '[]'
    where service_id = any(services);
    delete from towline.releases where service_id = any(services);
    -- Nothing that the mirror watches changes when a closed service goes.
    perform towline.store_status((service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services) and status = 'closed';
    return true;
end $$;

-- Frees the names of what a clean-up task has removed.
create function towline.release_names(task towline.tasks) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    services text[] := towline.services_to_clear(task);
begin
    update towline.service_states set namespace = null, cleared_at = now() where service_id = any(services);
    delete from towline.served_domains where service_id = any(services);
    if task.scope = 'tenant' then
        update towline.used_namespaces set has_pull_secret = false, is_being_cleared = false, cleared_at = now()
        where tenant_id = task.tenant_id;
    end if;
    -- With its namespace forgotten, the mirror might not see the last of a service's objects go.
    perform towline.store_status((service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services);
end $$;

-- Ends a task for the holder of its lease, together with what it learned about its service.
-- Null when the lease is no longer the caller's.
create or replace function towline.finish(task_id text, worker text, held integer, outcome jsonb, learned jsonb) returns jsonb
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks;
begin
    perform towline.lock_order(alone => (select scope = 'tenant' from towline.tasks where id = finish.task_id));
    select * into task from towline.tasks where id = finish.task_id for no key update;
    if (task.state, task.worker_id, task.lease) is distinct from ('running', worker, held) then
        return null;
    end if;
    if learned ? 'writes' then
        update towline.service_states set writes = learned -> 'writes' where service_id = task.service_id;
    end if;
    if learned ? 'ready_release' then
        update towline.releases set good = true
        where service_id = task.service_id and number = (learned ->> 'ready_release')::integer and not good;
    end if;
    if learned ? 'domains' then
        delete from towline.served_domains where service_id = task.service_id and not learned -> 'domains' ? domain;
    end if;
    if task.decision ? 'clean_up' and outcome ->> 'state' = 'succeeded' then
        perform towline.release_names(task);
    end if;
    return towline.conclude(finish.task_id, outcome);
end $$;

-- Deletes a batch of what ended, or was removed, before a given time. True if there may be more.
-- A row that someone has locked is left for the next time.
create or replace function towline.expire(before timestamptz) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    batch constant integer := 2000;
    deleted_tasks integer;
    deleted_states integer;
begin
    if not pg_try_advisory_xact_lock(hashtext('towline.expire'), 0) then
        return false;
    end if;
    delete from towline.tasks where id = any(array(
        select id from towline.tasks t where finished_at < before
           and (group_id is null or (select finished_at is null from towline.tasks g where g.id = t.group_id) is not true)
        order by finished_at limit batch for update skip locked));
    get diagnostics deleted_tasks = row_count;

    -- A service that is still defined keeps its row, so that its releases go on counting upwards.
    delete from towline.service_states where service_id = any(array(
        select service_id from towline.service_states s where namespace is null and cleared_at < before
           and (select id from towline.services where id = s.service_id) is null and towline.head_of_line(service_id) is null
        limit batch for update skip locked));
    get diagnostics deleted_states = row_count;

    delete from towline.used_namespaces where namespace = any(array(
        select namespace from towline.used_namespaces where cleared_at < before for update skip locked));
    delete from towline.outbox where created_at < before and (is_reply or payload ->> 'step' = 'appruntime');
    delete from towline.workers where seen_at < now() - interval '10 minutes';
    return batch in (deleted_tasks, deleted_states);
end $$;
