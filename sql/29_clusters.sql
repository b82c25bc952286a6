-- Which cluster the pool serves, and what follows when another takes its place.

-- The worker last found the cluster of that epoch. The uid and version are null if it can't reach it now. False if
-- another cluster has been recorded meanwhile.
create function towline.witness_cluster(worker text, epoch bigint, uid text, version bigint) returns boolean
language plpgsql as $$
begin
    perform towline.skip_flush();
    update towline.continuity set
        cluster_uid = coalesce(cluster_uid, uid), cluster_version = greatest(cluster_version, version)
    where cluster_epoch = epoch and (cluster_uid <> uid) is not true;
    if not found then
        return false;
    end if;
    insert into towline.cluster_witnesses values (worker, now()) on conflict (worker_id) do update set seen_at = now();
    delete from towline.cluster_witnesses where seen_at < now() - interval '1 day';
    return true;
end $$;

-- Records a cluster in place of that of the given epoch. A write keeps its uid and its fingerprint, which tell what is
-- gone or differs. Its version means nothing any more.
create function towline.replace_cluster(epoch bigint, uid text, version bigint) returns void
language plpgsql set enable_seqscan = on as $$
begin
    update towline.continuity set
        cluster_uid = coalesce(uid, cluster_uid), cluster_version = version, replaced_at = now(),
        cluster_epoch = greatest(cluster_epoch + 1, towline.fresh_count())
    where cluster_epoch = epoch;
    if not found then
        return;
    end if;
    delete from towline.cluster_witnesses;
    perform towline.depose_leaders();
    update towline.service_states set
        writes = (select coalesce(jsonb_agg(write || '{"version": 0}' order by place), '[]')
                  from jsonb_array_elements(writes) with ordinality recorded (write, place)),
        -- After a restore too, the cluster may be the one that is ahead.
        doubted_after = coalesce(doubted_after, case when release is not null then 'replacement' end)
    where release is not null or writes <> '[]';
end $$;

-- The worker finds another cluster than that of the epoch. It is recorded in its place, unless workers still stand by
-- the old one, which are returned. After an outage they first get time to say so again.
create function towline.dispute_cluster(worker text, epoch bigint, uid text, version bigint) returns text[]
language plpgsql as $$
declare
    recorded towline.continuity;
    witnesses text[];
begin
    select * into recorded from towline.continuity for update;
    if recorded.cluster_epoch <> epoch then
        return '{}';
    end if;
    delete from towline.cluster_witnesses where worker_id = worker;
    witnesses := array(select worker_id from towline.cluster_witnesses
                       where greatest(seen_at, recorded.beating_since) > now() - interval '12 s' order by 1);
    if witnesses = '{}' then
        perform towline.replace_cluster(epoch, uid, version);
    end if;
    return witnesses;
end $$;
