-- Intake reads a bounded amount at a time, and holds the order lock for few round trips.

-- Compressing a large body would be most of the time for which its batch holds the lock.
alter table towline.tasks alter body set storage external;

-- The oldest rows of the inbox as messages, until they have `batch_bytes` together. A body of over
-- `message_bytes` is only measured, and one that can't be printed has a fault.
create function towline.read_inbox(most_rows integer, batch_bytes bigint, message_bytes bigint)
returns table (seq bigint, id text, retry_of text, bytes bigint, message text, fault text)
language plpgsql stable set enable_seqscan = off set jit = off as $$
declare
    waiting towline.inbox;
    body text;
    total bigint := 0;
begin
    for waiting in select * from towline.inbox i order by i.seq limit most_rows loop
        seq := waiting.seq;
        id := left(waiting.id, 1024);
        retry_of := left(waiting.retry_of, 1024);
        bytes := pg_column_size(waiting.body);
        body := null;
        fault := null;
        -- As it is stored, a body has at most a few times the bytes of its text.
        if bytes <= 8 * message_bytes then
            begin
                if towline.has_number_out_of_range(waiting.body) then
                    fault := 'the body has a number that is out of range';
                else
                    body := waiting.body::text;
                    bytes := octet_length(body);
                end if;
            exception when program_limit_exceeded or out_of_memory or internal_error then
                fault := 'the body is too large, or nested too deep, to be read';
            end;
        end if;
        message := format('{"type":%s,"body":%s}', to_json(left(waiting.type, 1024)),
                          coalesce(case when bytes <= message_bytes then body end, 'null'));
        return next;
        total := total + bytes;
        -- A small row can be slow to print, and a read that ran out of time would be tried for ever.
        exit when total >= batch_bytes or clock_timestamp() > statement_timestamp() + interval '1 s';
    end loop;
end $$;

-- The services of each group, and the pairs of a service and its dependency that can be reached
-- from them. Either list is cut off one past its limit. It stops after the group with which they
-- have `batch_size` entries together.
create function towline.expand_groups(groups jsonb, most_members integer, most_dependencies integer, batch_size integer)
returns table (members text[], dependencies json)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    wanted record;
    total integer := 0;
    reached integer;
begin
    for wanted in select * from jsonb_to_recordset(groups) x (listed text[], tenant text, with_open boolean, certificate text) loop
        if wanted.listed is not null then
            members := wanted.listed;
        elsif wanted.certificate is not null then
            members := array(select distinct service_id::text from towline.http_rules where certificate_id = wanted.certificate
                             order by 1 limit most_members + 1);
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

-- Adds tasks to the lines in the order given, and returns tickets for those that can run. A wait is
-- a pair of ids, of tasks or of the given gates. The caller holds the order lock.
create function towline.take_in(tasks json, gates text[], waits json) returns jsonb
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    ids text[];
begin
    -- A task is ordered against the tenant that its service really has, whatever its body says.
    with added as (
        insert into towline.tasks (id, type, scope, service_id, tenant_id, group_id, retry_of, event_id, username, body, password,
                                   digest, reply_to, correlation_id, traceparent, state, code, message, finished_at)
        select id, type, scope, service_id,
               coalesce((select tenant_id from towline.services s where s.id = r.service_id),
                        (select tenant_id from towline.service_states s where s.service_id = r.service_id), tenant_id),
               group_id, retry_of, event_id, username, body, password, digest, reply_to, correlation_id, traceparent,
               state, code, message, case when state = 'rejected' then clock_timestamp() end
        from json_populate_recordset(null::towline.tasks, tasks) with ordinality r order by ordinality returning id)
    select array(select id from added) into ids;

    with pairs as materialized (
             select waiter, awaited, waiter in (select unnest(gates)) as gate_waits, awaited in (select unnest(gates)) as gate_is_awaited
             from json_array_elements(waits) pair, lateral (select pair ->> 0, pair ->> 1) ends (waiter, awaited)),
         direct as (insert into towline.task_prerequisites select waiter, awaited from pairs where not (gate_waits or gate_is_awaited)),
         gated as (insert into towline.gate_waits select waiter, awaited from pairs where gate_waits or gate_is_awaited)
    insert into towline.gates select waiter, count(*) from pairs where gate_waits group by waiter;

    return towline.admit_batch(ids);
end $$;

create table towline.intake (
    only_row boolean primary key default true check (only_row),
    subscription text not null default '',
    recorded_at timestamptz not null default now()
);
insert into towline.intake default values;
comment on table towline.intake is 'The subscription to the task queue that recorded last. One that was deposed can tell by it.';

-- Takes the order lock for a batch, and returns the subscription that recorded before. A batch
-- from the inbox has none of its own.
create function towline.begin_batch(own text) returns text language plpgsql as $$
declare
    previous text;
begin
    perform towline.lock_order(alone => true);
    select subscription into previous from towline.intake;
    update towline.intake set subscription = own, recorded_at = clock_timestamp() where own is not null;
    return previous;
end $$;

-- How a worker of schema 7 ends a batch. It has no id for its subscription, so it gets a new one each time.
create or replace function towline.admit(ids text[]) returns jsonb language plpgsql as $$
begin
    update towline.intake set subscription = gen_random_uuid(), recorded_at = clock_timestamp();
    return towline.admit_batch(ids);
end $$;
