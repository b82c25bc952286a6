-- Recovery from a cluster that was replaced, and from a database that was restored.

-- The services of each group, and the pairs of a service and its dependency that can be reached
-- from them. Either list is cut off one past its limit. It stops after the group with which they
-- have `batch_size` entries together.
create or replace function towline.expand_groups(groups jsonb, most_members integer, most_dependencies integer, batch_size integer)
returns table (members text[], dependencies json)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    wanted record;
    total integer := 0;
    reached integer;
begin
    for wanted in
        select * from jsonb_to_recordset(groups) x (listed text[], tenant text, with_open boolean, released boolean, certificate text)
    loop
        if wanted.listed is not null then
            members := wanted.listed;
        elsif wanted.certificate is not null then
            members := array(select distinct service_id::text from towline.http_rules where certificate_id = wanted.certificate
                             order by 1 limit most_members + 1);
        elsif wanted.released then
            members := array(
                select service_id from (select service_id from towline.service_states
                                        where tenant_id = wanted.tenant and release is not null limit most_members + 1) found
                order by 1);
        else
            members := array(
                (select id::text from towline.services where tenant_id = wanted.tenant limit most_members + 1)
                union (select service_id from towline.service_states
                       where tenant_id = wanted.tenant and open and wanted.with_open limit most_members + 1)
                order by 1 limit most_members + 1);
        end if;

        dependencies := '[]';
        reached := 0;
        if wanted.certificate is null and cardinality(members) between 2 and most_members then
            -- `offset 0` keeps the step a look-up for each service, where a join could read the whole table.
            with recursive closure (id) as (
                select unnest(members) collate "C"
                union select depends_on::text from closure,
                      lateral (select depends_on from towline.dependencies where service_id = closure.id offset 0) next)
            select coalesce(json_agg(json_build_array(id, depends_on)), '[]'), count(*) into dependencies, reached
            from (select id, depends_on from closure,
                  lateral (select depends_on from towline.dependencies where service_id = closure.id offset 0) next
                  limit most_dependencies + 1) pairs;
        end if;
        return next;
        total := total + cardinality(members) + reached;
        exit when total >= batch_size;
    end loop;
end $$;

-- Differs in a copy of the database. A restore from a dump makes the tables anew, and writes each
-- row in a new transaction, while nothing else ever writes the row of the first migration again.
create function towline.database_stamp() returns text
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return concat_ws('/', (select oid from pg_database where datname = current_database()),
                     (select tableoid || '/' || xmin from towline._sqlx_migrations where version = 1));
end $$;

-- A point-in-time recovery begins a new timeline, and so does a failover. Null where the server won't say.
create function towline.timeline() returns text language plpgsql as $$
begin
    return left(pg_walfile_name(pg_current_wal_lsn()), 8);
exception when others then
    return null;
end $$;

create table towline.continuity (
    only_row boolean primary key default true check (only_row),
    stamp text not null default towline.database_stamp(),
    timeline text default towline.timeline(),
    beats bigint not null default 0,
    beat_at timestamptz not null default now(),
    beating_since timestamptz not null default now(),
    is_restore_declared boolean not null default false,
    restored_at timestamptz,
    cancels_tasks boolean not null default false,
    is_compared boolean not null default true,
    compared_in_term bigint,
    cluster_uid text,
    cluster_version bigint not null default 0,
    cluster_epoch bigint not null default 0,
    replaced_at timestamptz
);
insert into towline.continuity default values;
comment on table towline.continuity is 'By which workers tell that the database was restored, or the cluster replaced.';
comment on column towline.continuity.beats is 'Every worker counts it up, and so notices when it has gone back.';
comment on column towline.continuity.beating_since is 'The end of the last spell in which no worker counted.';
comment on column towline.continuity.cancels_tasks is 'The unfinished tasks are from before a restore, and must not run again.';
comment on column towline.continuity.is_compared is 'False from a restore until what the cluster has beyond it is on record.';
comment on column towline.continuity.compared_in_term is 'The last term in which the mirror''s leader made that comparison.';
comment on column towline.continuity.cluster_uid is 'Of the namespace kube-system.';
comment on column towline.continuity.cluster_version is 'The highest resource version that a list of namespaces has had.';
comment on column towline.continuity.cluster_epoch is 'Changes whenever the cluster is found to be replaced.';

create table towline.cluster_witnesses (
    worker_id text primary key,
    seen_at timestamptz not null
);
comment on table towline.cluster_witnesses is
    'Workers that found the recorded cluster when they last reached one. No other cluster can take its place while they live.';

do $$ begin
    perform towline.grant_as_on_tasks('towline.continuity'), towline.grant_as_on_tasks('towline.cluster_witnesses');
end $$;

alter table towline.service_states add column doubted_after text
    constraint doubted_after_names_a_disaster check (doubted_after in ('restore', 'replacement'));
create index on towline.service_states (service_id) where doubted_after is not null;
comment on column towline.service_states.doubted_after is
    'Set until the cluster is seen to have what this row says. Without a release, the row stands for objects that SQL did not know.';

alter table towline.inbox add column stamp text default towline.database_stamp(), add column is_void boolean not null default false;
comment on column towline.inbox.is_void is 'It was queued before a restore, so it may have run already.';

-- A copy of a database that no worker has served, such as a template, has nothing to be behind of.
create function towline.looks_restored() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return (select is_restore_declared or beats > 0 and stamp <> towline.database_stamp() from towline.continuity);
end $$;

-- From a restore until the comparison, nothing may rely on what SQL says is free or is to be done.
create function towline.awaits_comparison() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return (select is_compared from towline.continuity) is not true or towline.looks_restored();
end $$;

-- Workers take this error for an outage, and wait.
create function towline.require_comparison() returns void language plpgsql as $$
begin
    if towline.awaits_comparison() then
        raise cannot_connect_now using message = 'it was restored, and has not been compared with the cluster yet';
    end if;
end $$;

create function towline.refuse_until_compared() returns trigger language plpgsql as $$
begin
    if towline.awaits_comparison() then
        perform towline.refuse('the database was restored, and may not know all that is in use; '
                               'no tenant, service or domain can be defined until a worker has compared it with the cluster');
    end if;
    return null;
end $$;
create trigger refuse_until_compared before insert or update of namespace on towline.tenants
    for each statement execute function towline.refuse_until_compared();
create trigger refuse_until_compared before insert on towline.services
    for each statement execute function towline.refuse_until_compared();
create trigger refuse_until_compared before insert or update of domain on towline.http_rules
    for each statement execute function towline.refuse_until_compared();

create function towline.declare_restore() returns void language sql as $$
    update towline.continuity set is_restore_declared = true;
$$;
comment on function towline.declare_restore() is 'Tells the workers of a restore that they could not notice, such as that of a disk.';

-- Greater than any count that an earlier history of the database can have reached.
create function towline.fresh_count() returns bigint language sql
return (extract(epoch from clock_timestamp()) * 1000)::bigint;

-- A new leader of the mirror compares everything, and the writes of the present one are refused.
create function towline.depose_leaders() returns void language sql as $$
    update towline.leaders set worker_id = '', term = greatest(term + 1, towline.fresh_count()), lease_until = now();
    update towline.mirror_health set current_at = null;
$$;

-- Every worker calls this every few seconds, with the count that it was last given, and the time of that in seconds since 1970.
create function towline.beat(known_beats bigint, known_time float8) returns towline.continuity language plpgsql as $$
declare
    recorded towline.continuity;
    is_copy boolean;
    may_be_behind boolean;
begin
    select * into recorded from towline.continuity for update;
    if not found then
        raise cannot_connect_now using message = 'it is being restored';
    end if;
    is_copy := towline.looks_restored();
    -- A worker that has run all along knows whether anything was lost. To a new one, a long
    -- failover looks the same as a point-in-time recovery.
    may_be_behind := coalesce(recorded.beats < known_beats,
                              recorded.timeline <> towline.timeline() and recorded.beat_at < now() - interval '1 min');
    if is_copy or may_be_behind then
        -- This key is the last thing that pg_restore makes.
        if not exists (select from pg_constraint where conrelid = 'towline.volumes'::regclass and contype = 'f') then
            raise cannot_connect_now using message = 'it is being restored';
        end if;
        -- After a failover that dropped a few commits, the unfinished tasks are still to be done.
        update towline.continuity set
            is_restore_declared = false, restored_at = now(), is_compared = false,
            beats = greatest(beats, towline.fresh_count()),
            cancels_tasks = cancels_tasks or is_copy or (beat_at < to_timestamp(known_time) - interval '1 min') is true;
        perform towline.depose_leaders();
        update towline.inbox set is_void = true where stamp = recorded.stamp and (select cancels_tasks from towline.continuity);
        update towline.service_states set doubted_after = 'restore' where release is not null;
    end if;
    update towline.continuity set
        beats = beats + 1, beat_at = now(), stamp = towline.database_stamp(), timeline = towline.timeline(),
        beating_since = case when beat_at < now() - interval '12 s' then now() else beating_since end
    returning * into recorded;
    return recorded;
end $$;

-- The worker last found the cluster of that epoch. The uid and version are null if it can't reach it now.
-- False if another cluster has been recorded meanwhile.
create function towline.witness_cluster(worker text, epoch bigint, uid text, version bigint) returns boolean language plpgsql as $$
begin
    perform towline.skip_flush();
    update towline.continuity set cluster_uid = coalesce(cluster_uid, uid), cluster_version = greatest(cluster_version, version)
    where cluster_epoch = epoch and (cluster_uid <> uid) is not true;
    if not found then
        return false;
    end if;
    insert into towline.cluster_witnesses values (worker, now()) on conflict (worker_id) do update set seen_at = now();
    delete from towline.cluster_witnesses where seen_at < now() - interval '1 day';
    return true;
end $$;

-- Records a cluster in place of that of the given epoch. A write keeps its uid and its fingerprint, which
-- tell what is gone or differs. Its version means nothing any more.
create function towline.replace_cluster(epoch bigint, uid text, version bigint) returns void language plpgsql set jit = off as $$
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

-- The worker finds another cluster than that of the epoch. It is recorded in its place, unless workers
-- still stand by the old one, which are returned. After an outage they first get time to say so again.
create function towline.dispute_cluster(worker text, epoch bigint, uid text, version bigint) returns text[] language plpgsql as $$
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

-- Ends some of the tasks that a restore has brought back. False once none is left.
create function towline.cancel_restored_tasks(held bigint, most integer) returns boolean language plpgsql set jit = off as $$
declare
    ids text[];
begin
    perform towline.lead_mirror(held);
    if not (select cancels_tasks from towline.continuity) then
        return false;
    end if;
    perform towline.lock_order(alone => true);
    ids := array(select id from towline.tasks where finished_at is null order by seq limit most for no key update);
    perform towline.end_task(id, jsonb_build_object(
        'state', 'cancelled', 'code', 'cancelled', 'message',
        'the database was restored from a time when this task had not ended, so it may have run since; retry it if it is still wanted'))
    from unnest(ids) id;
    return ids <> '{}';
end $$;

-- Whether objects with a tenant's label in that namespace are its own, and no copies.
create function towline.is_at_home(tenant text, place text) returns boolean
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    if exists (select from towline.tenants where id = tenant) or exists (select from towline.used_namespaces where tenant_id = tenant) then
        return place = any(towline.namespaces_of(tenant));
    end if;
    return not exists (select from towline.tenants where namespace = place)
       and not exists (select from towline.used_namespaces where namespace = place and cleared_at is null);
end $$;

-- Keeps a namespace for the tenant whose objects are found in it. False if they are copies.
create function towline.keep_namespace(tenant text, place text) returns boolean language plpgsql as $$
begin
    if not towline.is_at_home(tenant::towline.id, place) then
        return false;
    end if;
    perform towline.use_namespace(place, tenant);
    return true;
exception when check_violation then
    return false;
end $$;

create view towline.sightings as
    select service_id, data #>> '{metadata,labels,towline/tenant-id}' as tenant_id, namespace, kind,
           data #>> '{metadata,creationTimestamp}' as created_at,
           data #>> '{spec,template,metadata,labels,towline/revision}' as revision,
           case when kind = 'Ingress' then data #>> '{spec,rules,0,host}' end as domain
    from towline.resources
    where kind in ('Deployment', 'StatefulSet', 'Service', 'Ingress', 'PersistentVolumeClaim')
      and service_id ~ '^[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?$' and data #> '{metadata,labels}' ? 'towline/tenant-id'
      and data #> '{metadata,deletionTimestamp}' is null;
comment on view towline.sightings is 'The mirror''s objects that say where a service is, and whose.';

-- A live Ingress keeps its domain, whatever SQL has forgotten.
create function towline.keep_domains(service text) returns void language plpgsql set enable_seqscan = off set jit = off as $$
begin
    insert into towline.served_domains
    select distinct domain, service, tenant_id from towline.sightings
    where service_id = service and domain is not null and towline.is_at_home(tenant_id, namespace)
    on conflict do nothing;
end $$;

-- Records the services of which the mirror has objects and SQL no release, and returns the new ones.
-- Each gets the row of a clean-up that has not succeeded, which keeps its id, namespace and domains.
create function towline.record_orphans(held bigint) returns setof text language plpgsql set jit = off as $$
declare
    is_restored boolean := (select not is_compared from towline.continuity);
    just_now timestamptz := greatest(now() - interval '10 s', (select replaced_at from towline.continuity));
    seen record;
begin
    perform towline.lead_mirror(held);
    -- The mirror lags, so what has just been cleared is left for the next look. Where a tenant is
    -- unknown, its first namespace here becomes its own, and the others hold copies.
    for seen in
        select service_id, tenant_id, namespace from towline.sightings o
        where not exists (
            select from towline.service_states s where s.service_id = o.service_id
            and (s.release is not null or s.doubted_after is not null and s.namespace is not null
                 or not is_restored and (s.namespace is not null or s.cleared_at > just_now)))
        group by 1, 2, 3 order by namespace = towline.default_namespace(tenant_id) desc, min(created_at), 1
    loop
        continue when exists (select from towline.services where id = seen.service_id and tenant_id <> seen.tenant_id)
            or not towline.keep_namespace(seen.tenant_id, seen.namespace);
        insert into towline.service_states as s (service_id, tenant_id, namespace, open, collected, doubted_after)
        values (seen.service_id, seen.tenant_id, seen.namespace, false, true, 'restore')
        on conflict (service_id) do update
        set tenant_id = excluded.tenant_id, namespace = excluded.namespace, collected = true, doubted_after = 'restore'
        where s.release is null and (s.namespace is null or s.namespace = excluded.namespace);
        if found then
            perform towline.keep_domains(seen.service_id);
            return next seen.service_id;
        end if;
    end loop;
end $$;

-- Ends the comparison that each leader begins with. A release is recorded before its first write, so a
-- template that is of none shows that SQL is behind, even where no restore was noticed.
create function towline.finish_comparison(held bigint) returns void language plpgsql set jit = off as $$
declare
    recorded towline.continuity;
    behind text[];
begin
    select * into recorded from towline.continuity for update;
    perform towline.lead_mirror(held);
    with doubted as (
        update towline.service_states s set doubted_after = 'restore' from towline.sightings o
        where o.service_id = s.service_id and o.namespace = s.namespace and o.revision is not null
          and s.release is not null and s.doubted_after is null
          and not exists (select from towline.releases r where r.service_id = s.service_id and r.revision = o.revision)
        returning s.service_id)
    select array(select service_id from doubted) into behind;

    if not recorded.is_compared then
        behind := array(with routed as materialized (select distinct service_id, tenant_id, namespace from towline.sightings
                                                     where domain is not null)
                        select service_id from routed where towline.keep_namespace(tenant_id, namespace));
        -- An id that SQL has for another tenant is no orphan, and may have no row for its domains to hang on.
        insert into towline.service_states (service_id, open) select unnest(behind), false on conflict do nothing;
    end if;
    perform towline.keep_domains(service) from unnest(behind) service;
    update towline.continuity set is_compared = true, cancels_tasks = false, compared_in_term = held;
end $$;

-- Frees the names of the orphans whose objects have gone without a task.
create function towline.release_vanished_orphans(held bigint) returns setof text
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    perform towline.lead_mirror(held);
    return query
    with gone as (
             update towline.service_states s set namespace = null, cleared_at = now(), doubted_after = null
             where doubted_after is not null and release is null and towline.head_of_line(service_id) is null
               and not exists (select from towline.resources r where r.service_id = s.service_id and r.namespace = s.namespace)
             returning service_id),
         freed as (delete from towline.served_domains where service_id = any(array(select service_id from gone)))
    select service_id::text collate "default" from gone;
end $$;

-- Whether Towline may put a service back without being asked.
create function towline.is_trusted(service text) returns boolean language plpgsql set enable_seqscan = off set jit = off as $$
begin
    return not towline.awaits_comparison()
       and not exists (select from towline.service_states where service_id = service and doubted_after is not null);
end $$;

create or replace function towline.may_repair(service text) returns boolean language plpgsql as $$
begin
    return towline.is_trusted(service)
       and exists (select from towline.leaders, towline.continuity where role = 'mirror' and term = compared_in_term);
end $$;
