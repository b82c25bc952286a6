-- The history of an app, and what its members run.

-- The number of the release that a service would stay on, if nothing more were shipped.
create function towline.stable_release(service text) returns integer language plpgsql stable as $$
begin
    return (select coalesce(stable, release) from towline.service_states where service_id = service);
end $$;

-- The members that have other pods now than they had in that release of their app.
create function towline.changed_since(recorded towline.app_releases) returns text[] language plpgsql stable as $$
begin
    return array(
        select id::text from towline.services
        where (tenant_id, app) = (recorded.tenant_id, recorded.app) and recorded.releases ? id
          and (select pod_key from towline.releases join towline.service_states using (service_id)
               where service_id = id and number = release)
              is distinct from
              (select pod_key from towline.releases where service_id = id and number = (recorded.releases ->> id)::integer)
        order by 1);
end $$;

create function towline.last_good_release(tenant text, wanted text) returns towline.app_releases
language plpgsql stable as $$
begin
    return (select r from towline.app_releases r where (tenant_id, app) = (tenant, wanted) and good
            order by number desc limit 1);
end $$;

-- By service, the stable release of each member that has one. With `only_good`, those whose pods have never been good
-- are left out.
create function towline.releases_of_members(cohort towline.cohorts, only_good boolean) returns jsonb
language plpgsql stable as $$
begin
    return (select coalesce(jsonb_object_agg(s.id, r.number), '{}')
            from towline.services s
            join towline.releases r on (r.service_id, r.number) = (s.id, towline.stable_release(s.id))
            where (s.tenant_id, s.app) = (cohort.tenant_id, cohort.app)
              and (good or revision is null or spec -> 'replicas' = '0'
                   or not only_good
                      and s.id in (select service_id from towline.cohort_members where cohort_id = cohort.id)));
end $$;

-- The builds that a cohort is to ship. A member that has not been checked has the one that it was queued for.
create function towline.builds_of_cohort(wanted text) returns text[] language plpgsql stable as $$
begin
    return array(
        with members as materialized (select task_id, plan, reached < 'checked' or plan -> 'changes' = 'true' as may_change
                                      from towline.cohort_members where cohort_id = wanted)
        select distinct build from members, lateral (
            select coalesce(plan ->> 'build',
                            (queued_for ->> 'image') || coalesce(', version ' || (queued_for ->> 'version'), ''))
            from towline.tasks where id = task_id) planned (build)
        where build is not null and (may_change or not exists (select from members where may_change)) order by 1);
end $$;

-- Whether a cohort whose members are all checked has anything to record. One that changes nothing has, if it vouches
-- for the whole app, and that is not as its last good release had it.
create function towline.has_news(cohort towline.cohorts) returns boolean language plpgsql stable as $$
declare
    last_good constant towline.app_releases := towline.last_good_release(cohort.tenant_id, cohort.app);
begin
    return (select bool_or(plan -> 'changes' = 'true')
                or count(*) = (select count(*) from towline.services
                               where (tenant_id, app) = (cohort.tenant_id, cohort.app))
                   and bool_or(plan #> '{before,base}' <> 'null')
                   and (last_good.number is null or towline.changed_since(last_good) <> '{}')
            from towline.cohort_members where cohort_id = cohort.id);
end $$;

-- Gives a cohort's release its number. Keeps the newest `keep` releases of the app, and as many good ones.
create function towline.begin_app_release(cohort towline.cohorts, keep integer) returns void language plpgsql as $$
declare
    group_type constant text := (select type from towline.tasks where id = cohort.group_id);
    newest integer;
begin
    if not exists (select from towline.apps where (tenant_id, id) = (cohort.tenant_id, cohort.app)) then
        return;
    end if;
    -- Services that join an app as they are upgraded can be rolled back like any others.
    insert into towline.app_releases (tenant_id, app, number, task_id, cause, good, releases, ended_at)
    select cohort.tenant_id, cohort.app, 0, cohort.group_id, 'adoption', true,
           towline.releases_of_members(cohort, only_good => true), clock_timestamp()
    where (towline.last_good_release(cohort.tenant_id, cohort.app)).number is null and exists (
        select from towline.cohort_members
        where cohort_id = cohort.id and plan @> '{"changes": true, "before": {"open": true, "is_good": true}}')
    on conflict do nothing;
    -- Another group may have other members of the app, and take a number at the same moment.
    while newest is null loop
        insert into towline.app_releases (tenant_id, app, number, task_id, cause, restores, releases, builds, ended_at)
        select cohort.tenant_id, cohort.app, coalesce(max(number), 0) + 1, cohort.group_id, group_type,
               (select max((plan #>> '{restores,app}')::integer) from towline.cohort_members where cohort_id = cohort.id),
               towline.releases_of_members(cohort, only_good => false), towline.builds_of_cohort(cohort.id),
               case when cohort.verdict is not null then clock_timestamp() end
        from towline.app_releases where (tenant_id, app) = (cohort.tenant_id, cohort.app)
        on conflict do nothing returning number into newest;
    end loop;
    update towline.cohorts set number = newest where id = cohort.id;
    delete from towline.app_releases
    where (tenant_id, app) = (cohort.tenant_id, cohort.app) and number <= newest - keep and ended_at is not null
      and number not in (select number from towline.app_releases
                         where (tenant_id, app) = (cohort.tenant_id, cohort.app) and good
                         order by number desc limit keep);
end $$;

-- Until a member ends, its app's release names the one that it had before, which keeps that for the way back. If the
-- app's is given up, it names only what the member has tried.
create function towline.record_member_release(task towline.tasks) returns void language plpgsql as $$
begin
    update towline.app_releases r
    set releases = jsonb_strip_nulls(releases || jsonb_build_object(
        task.service_id, case when good then towline.stable_release(task.service_id) else task.release end))
    from towline.cohorts c where c.id = task.cohort_id and (r.tenant_id, r.app, r.number) = (c.tenant_id, c.app, c.number);
end $$;

-- An earlier group that is still releasing other members of this member's app, or running a command for them.
create function towline.earlier_release(member text) returns text language plpgsql stable as $$
begin
    return (
        select earlier.group_id
        from towline.tasks t join towline.cohorts own on own.id = t.cohort_id, lateral (
            select group_id from towline.cohorts where (tenant_id, app) = (own.tenant_id, own.app) and verdict is null
            union select c.group_id from towline.app_releases r
                  join towline.cohorts c on (c.group_id, c.tenant_id, c.app) = (r.task_id, r.tenant_id, r.app)
                  join towline.cohort_members m on m.cohort_id = c.id
                  where (r.tenant_id, r.app) = (own.tenant_id, own.app) and not good and reached = 'migrating') earlier
        where t.id = member and earlier.group_id <> t.group_id
          and (select seq from towline.tasks where id = earlier.group_id and finished_at is null) < t.seq
        limit 1);
end $$;

-- Whether a service came to its app with a build on which the app then went back, and has not been released since.
create function towline.joined_in_vain(service text) returns boolean language plpgsql stable as $$
begin
    return exists (
        select from towline.services s, towline.last_good_release(s.tenant_id, s.app) last_good,
                    jsonb_each_text(last_good.releases) kept
        join towline.service_states other on other.service_id = kept.key
        join towline.releases r on (r.service_id, r.number) = (other.service_id, other.release)
        where s.id = service and not last_good.releases ? s.id
          and other.withdrawn @> jsonb_build_array(jsonb_build_object('image', s.image, 'version', s.version))
          and (spec #>> '{pod,spec,main,image}', spec ->> 'version') is distinct from (s.image::text, s.version::text)
          and not exists (select from towline.releases where service_id = s.id and created_at > (
              select max(ended_at) from towline.app_releases where (tenant_id, app) = (s.tenant_id, s.app) and not good)));
end $$;

-- It runs with its owner's rights, because a platform's role may delete an app.
create function towline.forget_app() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    delete from towline.app_releases where (tenant_id, app) = (old.tenant_id, old.id);
    return null;
end $$;

create trigger forget_app after delete on towline.apps for each row execute function towline.forget_app();

-- What a member of a group that rolls an app back chooses from, newest first.
create function towline.app_history(member text) returns jsonb language plpgsql stable as $$
declare
    task constant towline.tasks := (select t from towline.tasks t where id = member);
    group_task constant towline.tasks := (select t from towline.tasks t where id = task.group_id);
    -- A member's latest release has not come up, and no earlier task is left to see to that.
    is_unfinished constant boolean := exists (
        select from towline.tasks t join towline.service_states using (service_id)
        where group_id = task.group_id and candidate is not null and towline.head_of_line(service_id) = t.id);
begin
    return jsonb_build_object('app', group_task.body -> 'app', 'wanted', group_task.body -> 'release', 'releases', array(
        select jsonb_build_object(
            'number', number, 'good', good, 'restores', restores, 'own', releases -> task.service_id,
            'was_undone', not good and cause <> group_task.type,
            'has_run', not exists (
                select from jsonb_each_text(releases) kept
                join towline.service_states s on s.service_id = kept.key and (s.open or s.resumes)
                join towline.releases own on (own.service_id, own.number) = (kept.key, kept.value::integer)
                where own.revision is not null and own.spec -> 'replicas' <> '0'
                  and not exists (select from towline.releases seen
                                  where seen.service_id = own.service_id and seen.revision = own.revision
                                    and seen.good)),
            'is_in_force', good and not is_unfinished and towline.changed_since(r) = '{}')
        from towline.app_releases r where (tenant_id, app) = (group_task.tenant_id, group_task.body ->> 'app')
        order by number desc));
end $$;

-- Each member of an app, with the builds of its last few pods by their revisions.
create function towline.builds_of_members(tenant text, wanted text) returns jsonb language plpgsql stable as $$
begin
    return to_jsonb(array(
        select jsonb_build_object(
            'service_id', s.id, 'namespace', state.namespace, 'open', state.open is true,
            'revision', (select revision from towline.releases where service_id = s.id and number = state.release),
            'builds', (
                select coalesce(jsonb_object_agg(side #>> '{pod,revision}', jsonb_build_object(
                           'image', image, 'version', side -> 'version',
                           'digest', side #> array['pod', 'builds', image, 'digest']) order by number), '{}')
                from towline.releases r, unnest(array[spec, spec -> 'canary']) side,
                     lateral (select side #>> '{pod,spec,main,image}') main (image)
                where r.service_id = s.id and (number > state.release - 25 or number = state.stable)
                  and image is not null))
        from towline.services s left join towline.service_states state on state.service_id = s.id
        where (s.tenant_id, s.app) = (tenant, wanted) order by s.id));
end $$;

-- The first few cohorts of a group, those that were given up before the others.
create function towline.cohorts_of(group_task text, most integer) returns jsonb language plpgsql stable as $$
begin
    return to_jsonb(array(
        select jsonb_build_object('cohort', towline.describe_cohort(id), 'builds', towline.builds_of_cohort(id),
                                  'cluster_id', towline.cluster_id(towline.cluster_of_tenant(tenant_id)),
                                  'jobs', array(select jsonb_build_array(r.service_id, cause)
                                                from towline.cohort_members m join towline.runs r using (task_id)
                                                where cohort_id = shown.id and state = 'succeeded' order by finished_at),
                                  'members', towline.builds_of_members(tenant_id, app))
        from (select * from towline.cohorts where group_id = group_task
              order by verdict = 'kept', tenant_id, app limit most) shown));
end $$;
