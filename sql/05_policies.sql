-- A tenant's Pod Security level, quota and isolation.

create function towline.has_policy(tenant towline.tenants) returns boolean language sql immutable
return tenant.isolated or num_nonnulls(tenant.pod_security, tenant.quota, tenant.labels) > 0;

create function towline.policy_state(tenant text) returns json
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    return (select json_build_object(
                'is_set', towline.has_policy(t), 'is_applied', a.namespace is not null,
                'is_isolated', a.is_isolated is true,
                'is_restricted', t.pod_security is not distinct from 'restricted',
                'caps_cpu', t.quota ->> 'cpu' is not null, 'caps_memory', t.quota ->> 'memory' is not null,
                'is_current', case when a.cluster_epoch is null then false
                                   else a.cluster_epoch = (select cluster_epoch from towline.continuity) end)
            from towline.tenants t
            left join towline.applied_policies a on a.namespace = t.namespace and a.tenant_id = t.id
            where t.id = tenant);
end $$;

create function towline.open_releases(tenant text) returns table (service_id text, spec jsonb)
language plpgsql stable as $$
begin
    return query
    select s.service_id collate "default", r.spec from towline.service_states s,
           lateral (select * from towline.releases r
                    where r.service_id = s.service_id and r.number = s.release limit 1) r
    where s.tenant_id = tenant and s.open order by s.service_id;
end $$;

-- An ingress controller is trusted by isolated tenants, and would carry anyone's requests to an endpoint in their
-- namespace.
create function towline.isolated_addresses(tenant text, addresses text[]) returns setof text
language plpgsql stable set enable_seqscan = on as $$
declare
    closed text[] := array(select namespace from towline.applied_policies where is_isolated and tenant_id <> tenant);
begin
    if closed = '{}' then
        return;
    end if;
    return query
    with known as materialized (
        select unnest(array[case when kind = 'Service' then name || '.' || namespace end]
                      || array(select jsonb_path_query(data, '$.spec.clusterIPs[*]') #>> '{}')
                      || array(select jsonb_path_query(data, '$.status.podIPs[*].ip') #>> '{}')) as address
        from towline.resources where kind in ('Service', 'Pod') and namespace = any(closed))
    select given from unnest(addresses) given
    where substring(given from '\.([^.]+)\.(?:svc|pod)(?:\.|$)') = any(closed)
       -- A Service's pods have names below its own.
       or substring(given from '\.([^.]+\.[^.]+)$') in (select address from known)
       -- The cluster's DNS answers for any address that is written with dashes before a namespace.
       or coalesce(replace(substring(given from '^([0-9-]+)\.[^.]+\.pod(?:\.|$)'), '-', '.'), given)
          in (select address from known);
end $$;

-- Or the next tenant would live under the last one's quota and isolation.
create function towline.refuse_policed_namespace() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if exists (select from towline.applied_policies where namespace = new.namespace and tenant_id <> new.id) then
        perform towline.refuse(format(
            'namespace %s has the policy of another tenant, until apply_tenant or delete_tenant has succeeded for that',
            new.namespace));
    end if;
    return null;
end $$;

create trigger refuse_policed_namespace after insert or update of namespace on towline.tenants
    for each row execute function towline.refuse_policed_namespace();
