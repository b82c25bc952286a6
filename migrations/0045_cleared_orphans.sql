-- The mirror's leader ends the doubt about an orphan whose objects have gone, but looks only while any orphan still has a
-- namespace. So the clean-up that takes the namespace ends the doubt itself.
create or replace function towline.release_names(task towline.tasks) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    services text[] := towline.services_to_clear(task);
begin
    update towline.service_states
    set namespace = null, cleared_at = now(), doubted_after = case when release is not null then doubted_after end
    where service_id = any(services);
    delete from towline.served_domains where service_id = any(services);
    if task.scope = 'tenant' then
        update towline.used_namespaces set has_pull_secret = false, is_being_cleared = false, cleared_at = now()
        where tenant_id = task.tenant_id;
    end if;
    -- With its namespace forgotten, the mirror might not see the last of a service's objects go.
    perform towline.store_status((service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services);
end $$;
