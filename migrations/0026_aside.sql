-- A task that goes on beside its service's line, as a `run` does once its command has begun.

alter table towline.tasks add column is_aside boolean not null default false;
comment on column towline.tasks.is_aside is 'It has left its line, so no task waits for it.';

drop index towline.one_running_task_a_service;
create unique index one_running_task_a_service on towline.tasks (service_id) where state = 'running' and not is_aside;

create or replace function towline.head_of_line(service text) returns text
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
begin
    return (select id from towline.tasks where service_id = service and finished_at is null and not is_aside order by seq limit 1);
end $$;

create or replace function towline.blocking_task_or_gate(task towline.tasks) returns text
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    obstacle text;
begin
    if task.scope = 'service' then
        obstacle := nullif(towline.head_of_line(task.service_id), task.id);
    elsif task.scope = 'tenant' then
        obstacle := (select id from towline.tasks
                     where tenant_id = task.tenant_id and finished_at is null and not is_aside and seq < task.seq order by seq limit 1);
    else
        -- In the group's index the unfinished members come last.
        obstacle := (select id from (select id, finished_at from towline.tasks where group_id = task.id
                                     order by (finished_at is null) desc limit 1) member where finished_at is null);
    end if;
    if obstacle is null then
        obstacle := (select id from towline.next_barrier(task.tenant_id, 0) where seq < task.seq);
    end if;
    if obstacle is not null or task.group_id is null then
        return obstacle;
    end if;

    -- With `pending = true` the primary key would do as well, and walk past all that have ended.
    obstacle := coalesce(
        (select prerequisite_id from towline.task_prerequisites p where task_id = task.id and pending >= true
            and (select finished_at is null from towline.tasks where id = p.prerequisite_id) order by pending limit 1),
        (select awaited_id from towline.gate_waits where waiter_id = task.id order by awaited_id limit 1));
    return case when obstacle is not null and towline.interrupter(task) is null then obstacle end;
end $$;

create or replace function towline.fronts_after(tenant text, after bigint) returns text[]
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    last bigint := coalesce((select seq from towline.next_barrier(tenant, after)), 9223372036854775807);
begin
    return array(
        with stretch as materialized (
            select id, seq, coalesce(service_id, '.' || id) as line from towline.tasks
            where tenant_id = tenant and finished_at is null and not is_aside and seq > after and seq <= last order by seq)
        select distinct on (line) id from stretch order by line, seq);
end $$;

create or replace function towline.overlooked(inout last_service text, inout last_seq bigint, most integer, out ids text[])
language plpgsql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
declare
    task towline.tasks;
    seen integer := 0;
begin
    ids := '{}';
    for line in 1 .. most loop
        select * into task from towline.tasks
        where finished_at is null and not is_aside and service_id > last_service order by service_id, seq limit 1;
        last_service := coalesce(task.service_id, '');
        exit when not found;
        if task.state = 'queued' and task.runnable_at is null and towline.blocking_task_or_gate(task) is null then
            ids := array_append(ids, task.id);
        end if;
    end loop;

    for task in select * from towline.tasks
                where finished_at is null and service_id is null and seq > last_seq order by service_id, seq limit most
    loop
        seen := seen + 1;
        last_seq := task.seq;
        if task.state = 'queued' and task.runnable_at is null and towline.blocking_task_or_gate(task) is null then
            ids := array_append(ids, task.id);
        end if;
    end loop;
    if seen < most then
        last_seq := 0;
    end if;
end $$;
