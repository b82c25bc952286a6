-- A tenant's Pod Security level, quota and isolation.

create function towline.has_policy(tenant towline.tenants) returns boolean language sql immutable
return tenant.isolated is true or num_nonnulls(tenant.pod_security, tenant.quota, tenant.labels) > 0;

create function towline.policy_state(tenant text) returns json
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    return (select json_build_object(
                'is_set', towline.has_policy(t), 'is_applied', a.namespace is not null,
                'isolation', a.isolation, 'wants_default', t.isolated is null,
                -- A tenant's first start gives it the default.
                'is_due', towline.has_policy(t) or c.settings ? 'POD_SECURITY' or case
                    when a.namespace is not null then not (a.is_default and t.isolated is null)
                    when t.isolated is null then exists (select from towline.used_namespaces u
                                                         where u.namespace = t.namespace and cleared_at is null
                                                           and u.cluster_number = t.cluster_number)
                    else false end,
                'is_restricted', t.pod_security is not distinct from 'restricted',
                'caps_cpu', t.quota ->> 'cpu' is not null, 'caps_memory', t.quota ->> 'memory' is not null,
                'is_current', case when a.cluster_epoch is null then false
                                   else a.cluster_epoch = c.epoch end)
            from towline.tenants t
            join towline.cluster_records c on c.number = t.cluster_number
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

-- Or the next tenant would live under the last one's quota and isolation.
create function towline.refuse_policed_namespace() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if exists (select from towline.applied_policies
               where (namespace, cluster_number) = (new.namespace, new.cluster_number) and tenant_id <> new.id)
    then
        perform towline.refuse(format(
            'namespace %s has the policy of another tenant, until apply_tenant or delete_tenant has succeeded for that',
            new.namespace));
    end if;
    return null;
end $$;

create trigger refuse_policed_namespace after insert or update of namespace, cluster on towline.tenants
    for each row execute function towline.refuse_policed_namespace();
