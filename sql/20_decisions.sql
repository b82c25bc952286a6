-- What a task records of its service: its program and release before it writes, and its findings afterwards.

-- Keeps the newest `keep` releases, and those that mark the newest `keep` pods: each one's first and last, and the last
-- rollback to it. It also keeps whatever the service or its app may still go back to, and what it holds back.
create function towline.prune_releases(state towline.service_states, keep integer) returns void language plpgsql as $$
begin
    delete from towline.releases where service_id = state.service_id and number <= state.release - keep
        and number is distinct from state.stable
        and not state.withdrawn @> jsonb_build_array(jsonb_build_object('release', number))
        and number <> all(array(select (releases ->> state.service_id)::integer from towline.app_releases
                                where tenant_id = state.tenant_id and releases ? state.service_id))
        and number <> (select coalesce(max(number), 0) from towline.releases
                       where service_id = state.service_id and good)
        and number <> all(array(
            select unnest(array_remove(landmarks, null)) from (
                select array[min(number), max(number) filter (where canary_release is null),
                             max(number) filter (where good), max(number) filter (where restores is not null)]
                from towline.releases where service_id = state.service_id and pod_key is not null
                group by pod_key order by max(number) desc limit keep) pods (landmarks)));
end $$;

-- Appends a release to the service's history, and returns the service's new state.
create function towline.append_release(task towline.tasks, state towline.service_states, change jsonb, keep integer)
returns towline.service_states language plpgsql as $$
declare
    appended constant jsonb := change -> 'append';
    its_revision constant text := appended #>> '{pod,revision}';
    its_check constant jsonb := appended #> '{commands,check,command}';
    its_canary constant integer := (appended #>> '{canary,release}')::integer;
begin
    if change ->> 'canary_end' is not null then
        update towline.releases set canary_end = change ->> 'canary_end'
        where service_id = state.service_id and canary_release = (
            select canary_release from towline.releases
            where service_id = state.service_id and canary_release is not null order by number desc limit 1);
    end if;
    -- A canary stands again if its promotion is undone.
    if its_canary is not null then
        update towline.releases set canary_end = null
        where service_id = state.service_id and canary_release = its_canary and canary_end is not null;
    end if;

    insert into towline.releases (service_id, number, task_id, cause, restores, revision, spec, changes, canary_release,
                                  good, pod_key)
    select state.service_id, state.last_release + 1, task.id, change ->> 'cause', (change ->> 'restores')::integer,
           its_revision, appended, change ->> 'changes', its_canary,
           (bool_or(good) filter (where revision = its_revision and has_passed)) is true,
           coalesce(min(pod_key), its_revision)
    from (select good, revision, pod_key,
                 its_check is null or its_check = spec #> '{commands,check,command}' as has_passed
          from towline.releases where service_id = state.service_id
          and (revision = its_revision or number = state.release and (change ->> 'has_same_pod')::boolean)) alike;
    update towline.service_states set
        release = last_release + 1, last_release = last_release + 1, collected = false, cluster_number = task.runs_in,
        tenant_id = appended #>> '{identity,tenant_id}', namespace = appended #>> '{identity,namespace}'
    where service_id = state.service_id returning * into state;
    if state.release > keep then
        perform towline.prune_releases(state, keep);
    end if;
    return state;
end $$;

-- Commits a task's program, before its first write to the cluster. Returns the service's release (0 for none), or null
-- when the lease is no longer the caller's.
create function towline.decide(task_id text, worker text, token integer, decided jsonb, change jsonb, keep integer)
returns integer language plpgsql set enable_bitmapscan = off as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
    state towline.service_states;
    wanted text;
begin
    if task.id is null then
        return null;
    end if;

    insert into towline.service_states (service_id, open, candidate, stable, sound_paths)
    values (task.service_id, (change ->> 'open')::boolean, change #>> '{candidate,purpose}',
            (change #>> '{candidate,stable}')::integer, coalesce(change -> 'sound_paths', '[]'))
    on conflict (service_id) do update
    set open = excluded.open, candidate = excluded.candidate, stable = excluded.stable,
        sound_paths = excluded.sound_paths, resumes = coalesce((change ->> 'resumes')::boolean, service_states.resumes),
        withdrawn = coalesce(nullif(change -> 'withdrawn', 'null'), service_states.withdrawn)
    returning * into state;
    if (change ->> 'current_is_ready')::boolean then
        update towline.releases set good = true
        where service_id = state.service_id and number = state.release and not good;
    end if;

    if (change ->> 'unrelease')::boolean then
        update towline.service_states set release = null where service_id = state.service_id returning * into state;
    elsif change -> 'append' <> 'null' then
        state := towline.append_release(task, state, change, keep);
    end if;

    for wanted in select jsonb_array_elements_text(change -> 'domains')
                  except select domain from towline.served_domains where service_id = state.service_id order by 1
    loop
        perform towline.claim_domain(wanted, state.tenant_id);
        insert into towline.served_domains values (wanted, state.service_id, state.tenant_id);
    end loop;

    update towline.tasks set
        decision = decided, waited_ms = 0, release = coalesce(release, state.release), phase = change ->> 'phase'
    where id = task.id;
    return coalesce(state.release, 0);
end $$;

-- Stores a program, and the writes so far if they are given. False when the lease is no longer the caller's.
create function towline.checkpoint(task_id text, worker text, token integer, program jsonb, written jsonb)
returns boolean language plpgsql as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = program where id = task.id;
    update towline.service_states set writes = written where service_id = task.service_id and written is not null;
    return true;
end $$;

-- The services that a clean-up task removes.
create function towline.services_to_clear(task towline.tasks) returns text[] language plpgsql stable as $$
begin
    if task.scope = 'service' then
        return array[task.service_id];
    end if;
    return array(select service_id from towline.service_states where tenant_id = task.tenant_id);
end $$;

-- Forgets the releases of what a clean-up task is about to remove, and keeps its names taken. The state row stays, so
-- that an object which a deposed worker creates late is still known to be unwanted. False when the lease is no longer
-- the caller's.
create function towline.forget(task_id text, worker text, token integer, decided jsonb) returns boolean
language plpgsql set enable_bitmapscan = off as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
    services text[];
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = decided where id = task.id;
    if task.scope = 'tenant' then
        perform towline.require_cluster(task.runs_in, task.tenant_id);
        insert into towline.used_namespaces as used (namespace, cluster_number, tenant_id, is_being_cleared)
        select unnest(towline.namespaces_of(task.runs_in, task.tenant_id)), task.runs_in, task.tenant_id, true
        on conflict (namespace, cluster_number) do update set is_being_cleared = true, cleared_at = null
        where used.tenant_id = task.tenant_id;
    end if;
    services := towline.services_to_clear(task);
    update towline.service_states
    set open = false, collected = true, release = null, candidate = null, stable = null, writes = '[]',
        withdrawn = '[]', resumes = false
    where service_id = any(services);
    delete from towline.releases where service_id = any(services);
    -- The numbers of those releases may be given out again.
    update towline.app_releases set releases = releases - services
    where tenant_id = task.tenant_id and releases ?| services;
    -- Nothing that the mirror watches changes when a closed service goes.
    perform towline.store_status(task.runs_in, (service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services) and status in ('closed', 'suspended');
    return true;
end $$;

-- Frees the names of what a clean-up task has removed. The mirror's leader ends the doubt about an orphan whose objects
-- have gone, but looks only while any orphan still has a namespace. So the clean-up that takes the namespace ends the
-- doubt itself.
create function towline.release_names(task towline.tasks) returns void language plpgsql as $$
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
        -- Whoever gets these ids next must not get this tenant's output as their logs.
        delete from towline.runs where tenant_id = task.tenant_id and finished_at is not null;
    end if;
    perform towline.forget_suspension(task.tenant_id, is_cleared => task.scope = 'tenant');
    -- With its namespace forgotten, the mirror might not see the last of a service's objects go.
    perform towline.store_status(task.runs_in, (service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services);
end $$;

create function towline.is_released_domain(service text, wanted text) returns boolean language plpgsql stable as $$
begin
    return exists (select from towline.service_states s join towline.releases r using (service_id)
                   where service_id = service and number = s.release
                     and jsonb_path_query_array(spec, '$.network.http_rules[*].domain') ? wanted);
end $$;

-- Stores what a task has learned of its service.
create function towline.keep_findings(task towline.tasks, learned jsonb) returns void
language plpgsql as $$
begin
    if learned ?| '{writes,is_stable}' then
        update towline.service_states set
            writes = coalesce(learned -> 'writes', writes),
            candidate = case when not learned ? 'is_stable' then candidate end,
            stable = case when not learned ? 'is_stable' then stable end
        where service_id = task.service_id;
    end if;
    if learned ? 'ready_release' then
        update towline.releases set good = true
        where service_id = task.service_id and number = (learned ->> 'ready_release')::integer and not good;
    end if;
    if learned ? 'domains' then
        -- A service that is to be resumed keeps those of its release.
        delete from towline.served_domains d where service_id = task.service_id and not learned -> 'domains' ? domain
            and not exists (select from towline.service_states
                            where service_id = task.service_id and resumes and not open
                              and towline.is_released_domain(service_id, d.domain));
    end if;
    if learned ? 'withdrawn' then
        update towline.service_states set withdrawn = learned -> 'withdrawn' where service_id = task.service_id;
    end if;
    if learned ? 'lets_dependants_go' then
        update towline.tasks set lets_dependants_go = true where id = task.id;
    end if;
    if learned ? 'names_are_free' then
        perform towline.release_names(task);
    end if;
end $$;

-- Commits the findings of a program that doesn't end its task, together with what the task carries over to its next
-- decision. False when the lease is no longer the caller's.
create function towline.end_program(
    task_id text, worker text, token integer, learned jsonb, carryover jsonb, keeps_deadline boolean,
    yields_again boolean)
returns boolean language plpgsql as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
begin
    if task.id is null then
        return false;
    end if;
    perform towline.keep_findings(task, learned);
    update towline.tasks
    set decision = carryover, waited_ms = case when keeps_deadline then waited_ms else 0 end, yields = yields_again
    where id = task.id;
    return true;
end $$;
