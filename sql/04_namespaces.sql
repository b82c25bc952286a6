-- A namespace belongs to one tenant, for as long as anything of that tenant may be in it.

create function towline.default_namespace(tenant text) returns text language sql immutable return case
    when tenant ~ '^[a-z0-9-]+$' then tenant
    else rtrim(left(translate(lower(tenant), '_', '-'), 54), '-') || '-' || left(md5(tenant), 8) end;

-- Where a service's objects are, or would be.
create or replace function towline.namespace_of(service text) returns text
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return coalesce(
        (select namespace from towline.service_states where service_id = service),
        (select namespace from towline.tenants where id = (select tenant_id from towline.services where id = service)));
end $$;

-- The namespaces in which a tenant may have objects. Of one that is on no record, the default is assumed.
create function towline.namespaces_of(tenant text) returns text[] language plpgsql stable as $$
declare
    recorded text[] := array(
        select namespace from towline.used_namespaces where tenant_id = tenant
        union select namespace from towline.tenants where id = tenant);
begin
    if recorded = '{}'
        and not exists (select from towline.used_namespaces where namespace = towline.default_namespace(tenant))
    then
        recorded := array[towline.default_namespace(tenant)];
    end if;
    return array(select name from unnest(recorded) name
                 where coalesce((select id = tenant from towline.tenants where namespace = name), true) order by name);
end $$;

-- Records that Towline is about to write to a namespace, and fails if that is another tenant's.
create function towline.use_namespace(name text, tenant text) returns void language plpgsql as $$
begin
    -- A tenant's tasks run side by side, so the usual case must lock nothing.
    if exists (select from towline.used_namespaces
               where namespace = name and tenant_id = tenant and not is_being_cleared and cleared_at is null)
    then
        return;
    end if;
    insert into towline.used_namespaces as used (namespace, tenant_id) values (name, tenant)
    on conflict (namespace) do update set tenant_id = tenant, is_being_cleared = false, cleared_at = null,
        is_inherited = used.is_inherited and used.tenant_id = tenant and used.cleared_at is null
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

-- The tenant that defines a service, or else that of its objects.
create function towline.tenant_of(service text) returns text language plpgsql stable as $$
begin
    return coalesce((select tenant_id::text from towline.services where id = service),
                    (select tenant_id from towline.service_states where service_id = service));
end $$;
