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

-- Numbers the release of a cohort whose members are all checked, unless it would only repeat the last good one. Keeps
-- the newest `keep` releases of the app, and as many good ones.
create function towline.begin_app_release(cohort towline.cohorts, keep integer) returns void language plpgsql as $$
declare
    last_good constant towline.app_releases := towline.last_good_release(cohort.tenant_id, cohort.app);
    before jsonb;
    changes boolean;
    restored integer;
    newest integer;
begin
    select bool_or(plan -> 'changes' = 'true'), max((plan #>> '{restores,app}')::integer) into changes, restored
    from towline.cohort_members where cohort_id = cohort.id;
    select jsonb_strip_nulls(coalesce(jsonb_object_agg(id, towline.stable_release(id)), '{}')) into before
    from towline.services where (tenant_id, app) = (cohort.tenant_id, cohort.app);
    if changes is not true and (before = '{}' or last_good.good is true and towline.changed_since(last_good) = '{}') then
        return;
    end if;
    -- Another group may have other members of the app, and take a number at the same moment.
    while newest is null loop
        insert into towline.app_releases (tenant_id, app, number, task_id, cause, restores, releases)
        select cohort.tenant_id, cohort.app, coalesce(max(number), 0) + 1, cohort.group_id,
               (select type from towline.tasks where id = cohort.group_id), restored, before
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

-- Until a member ends, its app's release names the one that it had before, which keeps that for the way back.
create function towline.record_member_release(task towline.tasks) returns void language plpgsql as $$
begin
    update towline.app_releases r
    set releases = releases || jsonb_strip_nulls(jsonb_build_object(
        task.service_id, case when good then towline.stable_release(task.service_id) else task.release end))
    from towline.cohorts c where c.id = task.cohort_id and (r.tenant_id, r.app, r.number) = (c.tenant_id, c.app, c.number);
end $$;

-- For a clean-up task. The numbers of what it removes may be given out again.
create function towline.forget_app_releases(task towline.tasks) returns void language plpgsql as $$
begin
    if task.scope = 'tenant' then
        delete from towline.app_releases where tenant_id = task.tenant_id;
    else
        update towline.app_releases set releases = releases - task.service_id
        where tenant_id = task.tenant_id and releases ? task.service_id;
    end if;
end $$;

-- What a member of a group that rolls an app back chooses from, newest first.
create function towline.app_history(member text) returns jsonb language plpgsql stable as $$
declare
    task constant towline.tasks := (select t from towline.tasks t where id = member);
    group_task constant towline.tasks := (select t from towline.tasks t where id = task.group_id);
begin
    return jsonb_build_object('app', group_task.body -> 'app', 'wanted', group_task.body -> 'release', 'releases', array(
        select jsonb_build_object(
            'number', number, 'good', good, 'restores', restores, 'own', releases -> task.service_id,
            'was_undone', was_undone or (not good and ended_at > group_task.created_at) is true,
            'is_in_force', good and towline.changed_since(r) = '{}')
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
        select jsonb_build_object('cohort', towline.describe_cohort(id),
                                  'members', towline.builds_of_members(tenant_id, app))
        from (select * from towline.cohorts where group_id = group_task
              order by verdict = 'kept', tenant_id, app limit most) shown));
end $$;
