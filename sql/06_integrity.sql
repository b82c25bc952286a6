-- Rules for definitions that span tables. They hold whoever writes the rows.

-- It runs with its owner's rights, because a platform's role may have no grant on towline.used_namespaces.
create function towline.check_tenant() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    earlier_cluster integer;
begin
    new.namespace := coalesce(new.namespace, towline.default_namespace(new.id));
    new.cluster_number := old.cluster_number;
    if (new.id, new.cluster) is distinct from (old.id, old.cluster) then
        new.cluster_number := towline.named_cluster(new.cluster);
        earlier_cluster := towline.cluster_of_tenant(new.id);
    end if;
    -- An insert that is to meet a conflict must not move the tenant whose row it meets.
    if earlier_cluster <> new.cluster_number
        and (tg_op = 'UPDATE' or not exists (select from towline.tenants where id = new.id))
    then
        perform towline.leave_cluster(new.id, earlier_cluster);
    end if;
    if exists (select from towline.service_states
               where (namespace, cluster_number) = (new.namespace, new.cluster_number) and tenant_id <> new.id)
    then
        perform towline.refuse(format(
            'namespace %s still holds services of another tenant, '
            'until service_gc or delete_tenant has succeeded for them', new.namespace));
    end if;
    if exists (select from towline.used_namespaces
               where (namespace, cluster_number) = (new.namespace, new.cluster_number) and tenant_id <> new.id
                 and (has_pull_secret or is_being_cleared))
    then
        perform towline.refuse(format(
            'namespace %s belongs to another tenant until delete_tenant has succeeded for it', new.namespace));
    end if;
    return new;
end $$;

create trigger check_tenant before insert or update on towline.tenants
    for each row execute function towline.check_tenant();

create function towline.check_service() returns trigger language plpgsql as $$
begin
    new.name := coalesce(new.name, new.id);
    if old.tenant_id <> new.tenant_id then
        perform towline.refuse(format('service %s belongs to another tenant, and a service never changes tenant',
                                      new.id));
    end if;
    if exists (select from towline.service_states
               where service_id = new.id and tenant_id <> new.tenant_id and (not collected or namespace is not null))
        or towline.is_kept_for_a_stray(new.id, new.tenant_id)
    then
        perform towline.refuse(format(
            'service %s belongs to another tenant, and a service never changes tenant; '
            'its id is free once it is deleted, and service_gc or delete_tenant has succeeded', new.id));
    end if;
    return new;
end $$;

create trigger check_service before insert or update on towline.services
    for each row execute function towline.check_service();

create function towline.check_certificate() returns trigger language plpgsql as $$
begin
    if old.tenant_id <> new.tenant_id then
        perform towline.refuse(format('certificate %s belongs to another tenant', new.id));
    end if;
    return new;
end $$;

create trigger check_certificate before update on towline.certificates
    for each row execute function towline.check_certificate();

create function towline.check_dependency() returns trigger language plpgsql as $$
begin
    if (select count(distinct tenant_id) from towline.services where id in (new.service_id, new.depends_on)) > 1 then
        perform towline.refuse(format('%s can''t depend on %s, which belongs to another tenant', new.service_id,
                                      new.depends_on));
    end if;
    return new;
end $$;

create constraint trigger check_dependency after insert or update on towline.dependencies
    deferrable initially deferred for each row execute function towline.check_dependency();
