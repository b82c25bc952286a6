-- The services of a tenant that has moved to another cluster since the dump from which the database was restored.
--
-- Objects of another cluster's tenant are copies. But after a restore they may be the real ones, so they are named,
-- keep their ids and domains, and no task acts as if they weren't there.

-- Whether its objects are still there, and its tenant is still on record elsewhere.
create function towline.is_astray(stray towline.strays) returns boolean language sql stable
return towline.cluster_of_tenant(stray.tenant_id) is not null
   and not towline.is_at_home(stray.cluster_number, stray.tenant_id, stray.namespace)
   and exists (select from towline.sightings
               where service_id = stray.service_id and namespace = stray.namespace
                 and cluster_id = towline.cluster_id(stray.cluster_number));

create function towline.place_of(stray towline.strays) returns text language sql stable
return format('namespace %s of cluster %s', stray.namespace, towline.cluster_id(stray.cluster_number));

-- Where a service is astray, unless it has objects at home too.
create function towline.runs_elsewhere(service text) returns text language plpgsql stable as $$
begin
    return (select towline.place_of(s) from towline.strays s, towline.cluster_of_tenant(s.tenant_id) home
            where service_id = service and tenant_id = coalesce(towline.tenant_of(service), tenant_id)
              and towline.is_astray(s)
              and not exists (select from towline.sightings o
                              where o.service_id = service and o.cluster_id = towline.cluster_id(home)
                                and towline.is_at_home(home, s.tenant_id, o.namespace))
            limit 1);
end $$;

-- Whether another tenant's stray keeps an id from being defined. It has its owner's rights, because a platform's role
-- can define services.
create function towline.is_kept_for_a_stray(service text, tenant text) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return exists (select from towline.strays where service_id = service and tenant_id <> tenant)
       and not exists (select from towline.services where id = service);
end $$;

-- A tenant that moves to its strays has them as orphans at once, so that its next task finds them.
create function towline.bring_strays_home() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform towline.record_orphan(cluster_number, service_id, tenant_id, namespace) from towline.strays
    where (tenant_id, cluster_number, namespace) = (new.id, new.cluster_number, new.namespace);
    return null;
end $$;

create trigger bring_strays_home after insert or update of cluster, namespace on towline.tenants
    for each row execute function towline.bring_strays_home();

-- Forgets those that are astray no more, and returns them. The domains that only their objects had are freed.
create function towline.forget_strays(home integer) returns text[] language plpgsql as $$
declare
    ended text[];
begin
    with gone as (
        delete from towline.strays s where cluster_number = home and not towline.is_astray(s) returning service_id)
    select array(select service_id from gone) into ended;
    delete from towline.served_domains d
    where service_id = any(ended)
      and not exists (select from towline.sightings o where (o.service_id, o.domain) = (d.service_id, d.domain))
      and not towline.is_released_domain(service_id, domain);
    return ended;
end $$;

-- Returns those that have come home.
create function towline.record_strays(home integer, is_restored boolean, closer text) returns setof text
language plpgsql as $$
declare
    ended text[];
    arrived record;
begin
    if is_restored then
        insert into towline.strays (cluster_number, service_id, tenant_id, namespace)
        select home, service_id, tenant_id, namespace
        from (select service_id, tenant_id, namespace, min(created_at) from towline.sightings
              where cluster_id = towline.cluster_id(home) group by 1, 2, 3 order by 4) seen
        where towline.cluster_of_tenant(tenant_id) <> home
        on conflict do nothing;
    end if;
    -- Once their tenant has been deleted in the other cluster, they are this one's orphans.
    delete from towline.used_namespaces
    where cleared_at is not null and cluster_number <> home and tenant_id in (
        select tenant_id from towline.strays s
        where cluster_number = home and not exists (select from towline.tenants where id = s.tenant_id));
    ended := towline.forget_strays(home);
    for arrived in select service_id, tenant_id from towline.service_states
                   where service_id = any(ended) and cluster_number = home and namespace is not null
    loop
        -- No suspension could reach it while it was astray.
        if towline.is_suspended(arrived.tenant_id) then
            perform towline.enqueue(closer, jsonb_build_object('service_id', arrived.service_id));
        end if;
        return next arrived.service_id;
    end loop;
    insert into towline.service_states (service_id, open)
    select service_id, false from towline.strays where cluster_number = home on conflict do nothing;
    perform towline.keep_domains(home, service_id) from towline.strays where cluster_number = home;
end $$;
