-- One version of Towline serves a database at a time. The one that migrates it shuts all others out.

-- Fails unless the caller is of the version that serves. Workers take this error for an outage. A migration locks the
-- table, and so waits for whoever has just been let through.
create function towline.require_version(own text) returns text language plpgsql as $$
begin
    if own is distinct from (select version from towline.pool) then
        raise cannot_connect_now using message = 'another version of Towline has migrated it';
    end if;
    return own;
end $$;

-- Takes every task from the worker that holds it, at no cost in attempts.
create function towline.revoke_leases() returns void language plpgsql set enable_seqscan = on as $$
declare
    reason constant text := 'paused while Towline is upgraded';
    revoked towline.tasks[];
begin
    -- A parked task can't write without a new lease, and so goes back in line at once. Any other may be written for
    -- until its lease ends. It stays in its place until then, where not even a cancellation lets the next task by.
    with changed as (
        update towline.tasks t set
            state = case when parked_at_ms is null then 'running' else 'queued' end,
            waited_ms = waited_ms
                + greatest((select clock_ms from towline.workers w where w.id = worker_id) - parked_at_ms, 0),
            worker_id = null, token = null, message = reason
        where state = 'running' returning t)
    select array_agg(t) into revoked from changed;
    perform towline.announce_all(revoked, beginning => false);
    delete from towline.wake_ups;
end $$;

-- Ends a migration. `functions` are the internal ones that it has loaded.
create function towline.take_over(pool_name text, own text, own_schema bigint, functions text[]) returns void
language plpgsql as $$
begin
    update towline.pool set
        name = pool_name, oldest_schema = own_schema, internal_functions = functions,
        earlier_versions = array_remove(earlier_versions || version, null), version = own;
    perform towline.revoke_leases();
    perform towline.depose_leaders(number) from towline.cluster_records;
end $$;
