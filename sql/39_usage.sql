-- What each service has used. A *life* is a stretch of time in which one pod or claim held the same amounts.
--
-- A life has no end while it goes on, and counts up to its cluster's `usage_sight.seen_at`. So a running pod costs no
-- write, and a leader that dies leaves nothing counted that it hasn't seen.

-- Takes the lives that have begun, changed or ended. The same again changes nothing: a life begins no sooner than the
-- last sight, or the end of the one before it.
create function towline.record_lives(home integer, held bigint, lives jsonb) returns void
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    last_sight constant timestamptz := (select seen_at from towline.usage_sight where cluster_number = home);
    seen record;
    open towline.usage_lives;
    beginning timestamptz;
begin
    perform towline.lead_mirror(home, held);
    for seen in
        select * from jsonb_to_recordset(lives) x (
            uid text, tenant_id text, service_id text, namespace text, began_at timestamptz, ended_at timestamptz,
            seen_at timestamptz, pods smallint, cpu float8, memory_gib float8, storage_gib float8)
    loop
        select * into open from towline.usage_lives where uid = seen.uid and ended_at is null;
        continue when open.cluster_number <> home;
        if not found then
            -- Anything else is a copy, as a backup tool makes them.
            continue when not towline.is_at_home(home, seen.tenant_id, seen.namespace);
            beginning := greatest(seen.began_at, last_sight,
                                  (select max(ended_at) from towline.usage_lives where uid = seen.uid));
        elsif (open.cpu, open.memory_gib, open.storage_gib) = (seen.cpu, seen.memory_gib, seen.storage_gib) then
            update towline.usage_lives set ended_at = greatest(began_at, seen.ended_at)
            where uid = seen.uid and ended_at is null and seen.ended_at is not null;
            continue;
        else
            -- It was resized at some time since the last sight, and that time counts for neither size.
            update towline.usage_lives set ended_at = greatest(began_at, least(last_sight, seen.ended_at))
            where uid = seen.uid and ended_at is null;
            beginning := greatest(open.began_at, last_sight, seen.seen_at);
        end if;
        insert into towline.usage_lives
        select seen.uid, seen.tenant_id, seen.service_id, beginning, seen.ended_at,
               seen.pods, seen.cpu, seen.memory_gib, seen.storage_gib, home
        where seen.ended_at is null or seen.ended_at > beginning;
    end loop;
end $$;

-- The lives that have no end went on at that time. If `present` is given, they are only those, and the others end where
-- they were last seen.
create function towline.record_sight(home integer, held bigint, moment timestamptz, present text[]) returns void
language plpgsql as $$
begin
    perform towline.lead_mirror(home, held);
    if present is not null then
        update towline.usage_lives
        set ended_at = greatest(began_at, (select seen_at from towline.usage_sight where cluster_number = home))
        where ended_at is null and uid = any(array(
            select uid from towline.usage_lives where ended_at is null and cluster_number = home
            except select unnest(present) collate "C"));
    end if;
    update towline.usage_sight set seen_at = greatest(seen_at, least(moment, clock_timestamp()))
    where cluster_number = home;
end $$;

-- Adds a batch of the short lives that ended an hour before the last sight to their days, and deletes what is past the
-- retention. True if there may be more. A service has at most one row a day for all of them, however many jobs it runs.
create function towline.roll_up_usage(home integer, held bigint, retention interval) returns boolean
language plpgsql as $$
declare
    batch constant integer := 2000;
    -- A cluster that was removed has no leader of its own.
    expiring constant integer[] := array(select number from towline.cluster_records
                                         where number = home or removed_at is not null);
    rolled integer;
    expired_lives integer;
    expired_days integer;
begin
    perform towline.lead_mirror(home, held);
    with short as (
             delete from towline.usage_lives where ctid = any(array(
                 select ctid from towline.usage_lives
                 where pods > 0 and ended_at - began_at < interval '6 h' and cluster_number = home
                   and ended_at < (select seen_at - interval '1 h' from towline.usage_sight where cluster_number = home)
                 order by ended_at limit batch))
             returning *),
         added as (
             select day, tenant_id, service_id, (extract(epoch from start - day) / 900)::smallint as quarter,
                    seconds as pod, seconds * cpu as cpu, seconds * memory_gib as memory
             from short,
                  generate_series(date_bin('15 min', began_at, 'epoch'), ended_at, interval '15 min') start,
                  date_bin('24 h', start, 'epoch') day,
                  date_part('epoch', least(ended_at, start + interval '15 min') - greatest(began_at, start)) seconds
             where seconds > 0),
         earlier as (
             select d.day, d.tenant_id, d.service_id, q.*
             from (select distinct day, tenant_id, service_id from added) touched,
                  lateral (select * from towline.usage_days
                           where (day, tenant_id, service_id) = (touched.day, touched.tenant_id, touched.service_id)
                             and cluster_number = home
                           limit 1) d,
                  unnest(quarters, pod_seconds_by_quarter, cpu_seconds_by_quarter, memory_gib_seconds_by_quarter) q),
         stored as (
             insert into towline.usage_days
             select day, tenant_id, service_id, sum(pod), sum(cpu), sum(memory), array_agg(quarter order by quarter),
                    array_agg(pod order by quarter), array_agg(cpu order by quarter),
                    array_agg(memory order by quarter), home
             from (select day, tenant_id, service_id, quarter, sum(pod) as pod, sum(cpu) as cpu, sum(memory) as memory
                   from (table added union all table earlier) all_parts group by 1, 2, 3, 4) sums
             group by 1, 2, 3
             on conflict (day, tenant_id, service_id, cluster_number) do update set
                 pod_seconds = excluded.pod_seconds, cpu_seconds = excluded.cpu_seconds,
                 memory_gib_seconds = excluded.memory_gib_seconds, quarters = excluded.quarters,
                 pod_seconds_by_quarter = excluded.pod_seconds_by_quarter,
                 cpu_seconds_by_quarter = excluded.cpu_seconds_by_quarter,
                 memory_gib_seconds_by_quarter = excluded.memory_gib_seconds_by_quarter)
    select count(*) into rolled from short;

    delete from towline.usage_lives where ctid = any(array(
        select ctid from towline.usage_lives where ended_at < now() - retention and cluster_number = any(expiring)
        order by ended_at limit batch));
    get diagnostics expired_lives = row_count;
    delete from towline.usage_days where ctid = any(array(
        select ctid from towline.usage_days
        where day < now() - retention - interval '24 h' and cluster_number = any(expiring) order by day limit batch));
    get diagnostics expired_days = row_count;
    return batch in (rolled, expired_lives, expired_days);
end $$;

-- What each service has used from `since` up to, and without, `until`. A null bound is no bound. It is plain SQL, so
-- that a caller's condition on the tenant is planned with it. A bound such as `now() - interval '30 days'` is costly,
-- so subqueries work out once what each row needs of it.
create or replace function towline.usage(since timestamptz, until timestamptz)
returns table (tenant_id text, service_id text, pod_seconds float8, cpu_seconds float8, memory_gib_seconds float8,
               storage_gib_seconds float8, cluster_id text)
language sql stable as $$
    select tenant_id, service_id, sum(pod), sum(cpu), sum(memory), sum(storage),
           (select id from towline.cluster_records where number = cluster_number)
    from (
        select tenant_id, service_id, seconds * pods, seconds * cpu, seconds * memory_gib, seconds * storage_gib,
               cluster_number
        from towline.usage_lives join towline.usage_sight using (cluster_number),
             lateral (select date_part('epoch', least(coalesce(ended_at, seen_at), (select until))
                                                - greatest(began_at, (select since)))) overlap (seconds)
        where tstzrange(began_at, ended_at)
              && (select tstzrange(since, case when until < since then since else until end))
          and seconds > 0
        union all
        select tenant_id, service_id, pod_seconds, cpu_seconds, memory_gib_seconds, 0, cluster_number
        from towline.usage_days
        where day >= (select coalesce(since, '-infinity'))
          and day <= (select coalesce(until, 'infinity') - interval '24 h')
        union all
        -- Of a day that a bound cuts, each quarter of an hour counts by its share. The bounds are in quarters too.
        select tenant_id, service_id, share * pod, share * cpu, share * memory, 0, cluster_number
        from towline.usage_days,
             lateral (select (date_part('epoch', since) - date_part('epoch', day)) / 900,
                             (date_part('epoch', until) - date_part('epoch', day)) / 900 offset 0) bounds (first, last),
             unnest(quarters, pod_seconds_by_quarter, cpu_seconds_by_quarter, memory_gib_seconds_by_quarter)
                 parts (quarter, pod, cpu, memory),
             lateral (select least(quarter + 1, last) - greatest(quarter, first)) overlap (share)
        where (day < since and day > since - interval '24 h' or day < until and day > until - interval '24 h')
          and share > 0
    ) used (tenant_id, service_id, pod, cpu, memory, storage, cluster_number)
    group by tenant_id, service_id, cluster_number;
$$;
