-- Notices that the database was restored, and holds each cluster's work back until it has been compared with that.

-- Differs in a copy of the database, because a restore from a dump makes the tables anew. It rests on nothing that
-- maintenance changes: pg_repack, `vacuum full` and pg_upgrade all keep these two ids.
create or replace function towline.database_stamp() returns text
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return concat_ws('/', (select oid from pg_database where datname = current_database()),
                     'towline._sqlx_migrations'::text::regclass::oid);
end $$;

-- A point-in-time recovery begins a new timeline, and so does a failover. Where the server won't say, as
-- Aurora won't, the time of its start stands in, since neither happens without a start.
create or replace function towline.timeline() returns text language plpgsql as $$
begin
    return left(pg_walfile_name(pg_current_wal_lsn()), 8);
exception when others then
    return 'started at ' || extract(epoch from pg_postmaster_start_time());
end $$;

-- A restore of only the data keeps the tables, and so the stamp. But it must empty them first.
create function towline.note_truncation() returns trigger language plpgsql as $$
begin
    insert into towline.truncations default values;
    return null;
end $$;

create trigger note_truncation after truncate on towline.continuity
    for each statement execute function towline.note_truncation();

-- A copy of a database that no worker has served, such as a template, has nothing to be behind of. A new server can
-- give a copy the very ids of its original, but it has then not yet come to the transaction of the last beat.
create function towline.looks_restored() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return (select is_restore_declared
                   or exists (select from towline.truncations)
                   or beats > 0 and stamp <> towline.database_stamp()
                   or (beat_transaction >= pg_snapshot_xmax(pg_current_snapshot())) is true
            from towline.continuity);
end $$;

-- From a restore until the comparison, nothing may rely on what SQL says is free or is to be done in a cluster. Without
-- one, it asks whether that is so for all.
create function towline.awaits_comparison(cluster integer default null) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return not exists (select from towline.cluster_records
                       where number between coalesce(cluster, 0) and coalesce(cluster, 2147483647)
                         and is_compared and removed_at is null)
        or towline.looks_restored();
end $$;

-- Workers take this error for an outage, and wait.
create function towline.require_comparison() returns void language plpgsql as $$
begin
    if towline.awaits_comparison() then
        raise cannot_connect_now using message = 'it was restored, and has not been compared with the cluster yet';
    end if;
end $$;

create function towline.refuse_unless_compared(cluster integer) returns void language plpgsql as $$
begin
    if towline.awaits_comparison(cluster) then
        perform towline.refuse(format(
            'the database was restored, and may not know all that is in use; no tenant, service or domain can be '
            'defined until a worker has compared it with %s',
            coalesce('cluster ' || towline.cluster_id(cluster), 'the cluster')));
    end if;
end $$;

-- It runs with its owner's rights, because a platform's role need not be able to read the records of clusters.
create function towline.refuse_until_compared() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if tg_table_name = 'tenants' then
        perform towline.refuse_unless_compared(new.cluster_number);
    elsif tg_table_name = 'services' then
        perform towline.refuse_unless_compared(towline.cluster_of_tenant(new.tenant_id));
    else
        perform towline.refuse_unless_compared(towline.cluster_of_service(new.service_id));
    end if;
    return new;
end $$;

create trigger refuse_until_compared before insert or update of namespace, cluster on towline.tenants
    for each row execute function towline.refuse_until_compared();
create trigger refuse_until_compared before insert on towline.services
    for each row execute function towline.refuse_until_compared();
create trigger refuse_until_compared before insert or update of domain on towline.http_rules
    for each row execute function towline.refuse_until_compared();

-- Tells the workers of a restore that they could not notice, such as that of a disk.
create or replace function towline.declare_restore() returns void language sql as $$
    update towline.continuity set is_restore_declared = true;
$$;

-- Greater than any count that an earlier history of the database can have reached.
create function towline.fresh_count() returns bigint language sql
return (extract(epoch from clock_timestamp()) * 1000)::bigint;

-- A new leader of the mirror compares everything, and the writes of the present one are refused.
create function towline.depose_leaders(cluster integer) returns void language sql as $$
    update towline.leaders set worker_id = '', term = greatest(term + 1, towline.fresh_count()), lease_until = now()
    where cluster_number = cluster;
    update towline.mirror_health set current_at = null where cluster_number = cluster;
$$;

-- What a worker judges by whether the database was restored.
create function towline.restore_signs() returns jsonb language plpgsql as $$
declare
    recorded towline.continuity;
    is_copy boolean := towline.looks_restored();
begin
    select * into recorded from towline.continuity;
    -- This key is the last thing that pg_restore makes.
    if not found or is_copy and not exists (select from pg_constraint
                                            where conrelid = 'towline.volumes'::regclass and contype = 'f') then
        raise cannot_connect_now using message = 'it is being restored';
    end if;
    return jsonb_build_object(
        'is_copy', is_copy, 'is_on_new_timeline', (recorded.timeline <> towline.timeline()) is true,
        'restored_at', recorded.restored_at, 'now', now(),
        'last_beat', jsonb_build_object('count', recorded.beats, 'at', recorded.beat_at));
end $$;

-- Counts the record up, as every worker does every few seconds, and notes a restore if the worker has judged so by
-- these `signs`. It does nothing, and returns no row, if they no longer hold.
create function towline.beat(signs jsonb, is_restored boolean, is_long_ago boolean) returns setof towline.continuity
language plpgsql as $$
declare
    recorded towline.continuity;
begin
    select * into recorded from towline.continuity for update;
    -- Other workers' beats only count upwards, and change nothing else.
    if towline.restore_signs() - '{now,last_beat}'::text[] <> signs - '{now,last_beat}'::text[]
        or recorded.beats < (signs #>> '{last_beat,count}')::bigint
    then
        return;
    end if;
    if is_restored then
        update towline.continuity set
            is_restore_declared = false, restored_at = now(), beats = greatest(beats, towline.fresh_count());
        update towline.cluster_records set is_compared = false;
        delete from towline.truncations;
        perform towline.depose_leaders(number) from towline.cluster_records;
        if is_long_ago then
            update towline.inbox set is_void = true where stamp = recorded.stamp;
            update towline.tasks set is_cancelled_by_restore = true where finished_at is null;
        end if;
        update towline.service_states set doubted_after = 'restore' where release is not null;
    end if;
    return query
    update towline.continuity set
        beats = beats + 1, beat_at = now(), beat_transaction = pg_current_xact_id(),
        stamp = towline.database_stamp(), timeline = towline.timeline()
    returning *;
end $$;

-- Ends some of the tasks that a restore has brought back: a cluster's own, and those that any cluster could take over.
-- False once none is left. New tasks may stand behind them, which rescue finds without a ticket.
create function towline.cancel_restored_tasks(cluster integer, held bigint, most integer) returns boolean
language plpgsql set enable_seqscan = on as $$
declare
    ids text[];
begin
    perform towline.lead_mirror(cluster, held);
    perform towline.lock_order(alone => true);
    ids := array(
        select id from towline.tasks where finished_at is null and is_cancelled_by_restore
           and (runs_in = cluster or cluster_number is null or scope = 'group' and cancel_requested)
        order by seq limit most for no key update);
    perform towline.promote(array(
        select unnest(towline.end_task(id, jsonb_build_object(
            'state', 'cancelled', 'code', 'cancelled', 'message',
            'the database was restored from a time when this task had not ended, so it may have run since; '
            'retry it if it is still wanted')))
        from unnest(ids) id));
    return ids <> '{}';
end $$;

-- Whether Towline may put a service back without being asked.
create function towline.is_trusted(service text) returns boolean language plpgsql as $$
begin
    return not towline.awaits_comparison(towline.cluster_of_service(service))
       and not exists (select from towline.service_states where service_id = service and doubted_after is not null);
end $$;
