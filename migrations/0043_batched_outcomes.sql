-- Tasks that end together are recorded with one statement and one commit.

create function towline.end_tasks(outcomes jsonb) returns text[]
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- Takes each task's outcome by its id, and returns the tasks whose turn may have come.
declare
    ended towline.tasks[];
begin
    with changed as (
        update towline.tasks t set
            state = outcomes -> id ->> 'state', code = outcomes -> id ->> 'code', message = outcomes -> id ->> 'message',
            release = coalesce((outcomes -> id ->> 'release')::integer, release),
            rolled_back_to = (outcomes -> id ->> 'rolled_back_to')::integer,
            finished_at = clock_timestamp(), password = null, decision = null, lease_until = null
        where id = any(array(select jsonb_object_keys(outcomes))) returning t)
    -- Making way may lock a group's gates, so two batches must come to their groups in the same order.
    select array_agg(t order by (t).group_id) into ended from changed;
    perform towline.announce_all(ended, beginning => false);
    return array(select unnest(towline.make_way(task)) from unnest(ended) task);
end $$;

create or replace function towline.end_task(task_id text, outcome jsonb) returns text[] language plpgsql as $$
begin
    return towline.end_tasks(jsonb_build_object(task_id, outcome));
end $$;

create function towline.keep_findings(task towline.tasks, outcome jsonb, learned jsonb) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    if learned ?| '{writes,is_stable,ready_release}' then
        update towline.service_states set
            writes = coalesce(learned -> 'writes', writes),
            -- A worker of format 1 says only that the release is ready.
            stable = case when not (learned ? 'is_stable' or task.format = 1 and learned ? 'ready_release') then stable end
        where service_id = task.service_id;
    end if;
    if learned ? 'ready_release' then
        update towline.releases set good = true
        where service_id = task.service_id and number = (learned ->> 'ready_release')::integer and not good;
    end if;
    if learned ? 'domains' then
        delete from towline.served_domains where service_id = task.service_id and not learned -> 'domains' ? domain;
    end if;
    -- A worker of format 1 says it by the name of its decision.
    if learned ? 'names_are_free' or task.decision ? 'clean_up' and outcome ->> 'state' = 'succeeded' then
        perform towline.release_names(task);
    end if;
end $$;

create function towline.finish_all(endings jsonb, out were_held boolean[], out tickets jsonb)
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- Each ending has a task's id, worker_id and lease, its outcome, and its findings. One whose lease is lost is left out.
declare
    ids text[] := array(select jsonb_array_elements(endings) ->> 'id');
    locked towline.tasks[];
    task towline.tasks;
    ending jsonb;
    is_held boolean;
    outcomes jsonb := '{}';
begin
    perform towline.lock_order(alone => (select bool_or(scope = 'tenant') from towline.tasks where id = any(ids)));
    locked := array(select t from unnest(ids) with ordinality wanted (id, place)
                    left join lateral (select t from towline.tasks t where t.id = wanted.id for no key update) found on true
                    order by place);
    for place in 1 .. cardinality(ids) loop
        task := locked[place];
        ending := endings -> (place - 1);
        is_held := (task.state, task.worker_id, task.lease)
            is not distinct from ('running', ending ->> 'worker_id', (ending ->> 'lease')::integer);
        were_held := array_append(were_held, is_held);
        if is_held then
            perform towline.keep_findings(task, ending -> 'outcome', ending -> 'findings');
            outcomes := outcomes || jsonb_build_object(task.id, ending -> 'outcome');
        end if;
    end loop;
    tickets := towline.promote(towline.end_tasks(outcomes));
end $$;

create or replace function towline.finish(task_id text, worker text, held integer, outcome jsonb, learned jsonb)
returns jsonb language plpgsql as $$
-- For workers of schema 7.
begin
    return (select tickets from towline.finish_all(jsonb_build_array(jsonb_build_object(
                'id', task_id, 'worker_id', worker, 'lease', held, 'outcome', outcome, 'findings', learned)))
            where were_held[1]);
end $$;
