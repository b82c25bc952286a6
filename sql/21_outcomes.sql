-- Ends tasks. Those that end together are recorded with one statement and one commit.

-- Takes each task's outcome by its id, and returns the tasks whose turn may have come.
create function towline.end_tasks(outcomes jsonb) returns text[]
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    ended towline.tasks[];
begin
    with changed as (
        update towline.tasks t set
            state = outcomes -> id ->> 'state', code = outcomes -> id ->> 'code',
            message = outcomes -> id ->> 'message',
            notes = notes || array(select jsonb_array_elements_text(outcomes -> id -> 'notes')),
            release = coalesce((outcomes -> id ->> 'release')::integer, release),
            rolled_back_to = (outcomes -> id ->> 'rolled_back_to')::integer,
            finished_at = clock_timestamp(), password = null, decision = null, lease_until = null
        where id = any(array(select jsonb_object_keys(outcomes))) returning t)
    -- Making way may lock a group's gates, so two batches must come to their groups in the same order.
    select array_agg(t order by (t).group_id) into ended from changed;
    perform towline.announce_all(ended, beginning => false);
    return array(select unnest(towline.make_way(task)) from unnest(ended) task);
end $$;

-- Ends a task, and returns those whose turn may have come.
create function towline.end_task(task_id text, outcome jsonb) returns text[] language plpgsql as $$
begin
    return towline.end_tasks(jsonb_build_object(task_id, outcome));
end $$;

-- Records the outcome of a task, and returns tickets for those that waited for it. The caller holds the order lock.
create function towline.conclude(task_id text, outcome jsonb) returns jsonb language plpgsql as $$
begin
    return towline.promote(towline.end_task(task_id, outcome));
end $$;

-- Each ending has a task's id, worker_id and token, its outcome, and its findings. One whose lease is lost is left out.
create function towline.finish_all(endings jsonb, out were_held boolean[], out tickets jsonb)
language plpgsql set plan_cache_mode = force_generic_plan as $$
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
                    left join lateral (select t from towline.tasks t where t.id = wanted.id for no key update) found
                        on true
                    order by place);
    for place in 1 .. cardinality(ids) loop
        task := locked[place];
        ending := endings -> (place - 1);
        is_held := (task.state, task.worker_id, task.token)
            is not distinct from ('running', ending ->> 'worker_id', (ending ->> 'token')::integer);
        were_held := array_append(were_held, is_held);
        if is_held then
            perform towline.keep_findings(task, ending -> 'findings');
            outcomes := outcomes || jsonb_build_object(task.id, ending -> 'outcome');
        end if;
    end loop;
    tickets := towline.promote(towline.end_tasks(outcomes));
end $$;
