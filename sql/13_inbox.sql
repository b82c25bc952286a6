-- Queues tasks in a platform's own transaction. They wait in the inbox until intake gives them a place in line.

-- Queues a task if and when the caller's transaction commits, and returns its id.
create or replace function towline.enqueue(type text, body jsonb) returns text language sql as $$
    set constraints towline.ask_for_marks, towline.record_marks deferred;
    select pg_notify('towline_inbox', '');
    insert into towline.inbox (type, body) values (type, body) returning id;
$$;

-- The same, with an id and a user. The same id again is the same task. Beside the function of two arguments, one with
-- two defaults would make its calls ambiguous, so there are two more.
create or replace function towline.enqueue(type text, body jsonb, id text, username text default null) returns text
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    earlier record;
begin
    id := coalesce(nullif(id, ''), gen_random_uuid()::text);
    if octet_length(id) > 255 or id ~ '[[:cntrl:]]' then
        perform towline.refuse_field('id', 'id: use at most 255 bytes, and no control characters');
    elsif octet_length(username) > 1024 then
        perform towline.refuse_field('username', 'username: use at most 1024 bytes');
    end if;
    -- Intake compares the whole bodies, but by then nobody could be told.
    select t.type, t.service_id, t.tenant_id into earlier from towline.task_status t where t.id = enqueue.id;
    if found and (earlier.type <> type
        or coalesce(earlier.service_id <> body ->> 'service_id', earlier.tenant_id <> body ->> 'tenant_id')) then
        raise unique_violation using message = format('the id %s belongs to a task with other content', id);
    end if;
    set constraints towline.ask_for_marks, towline.record_marks deferred;
    insert into towline.inbox (id, type, body, username)
    values (enqueue.id, enqueue.type, enqueue.body, nullif(enqueue.username, ''));
    perform pg_notify('towline_inbox', '');
    return id;
end $$;

create or replace function towline.enqueue(type text, body jsonb, username towline.user_name) returns text language sql
return towline.enqueue(type, body, null::text, username::text);

-- The oldest rows of the inbox as messages, until they have `batch_bytes` together. A body of over `message_bytes` is
-- only measured, and one that can't be printed has a fault.
create function towline.read_inbox(most_rows integer, batch_bytes bigint, message_bytes bigint)
returns table (seq bigint, id text, retry_of text, bytes bigint, message text, fault text, queued_for text)
language plpgsql stable as $$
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
        queued_for := waiting.queued_for;
        return next;
        total := total + bytes + coalesce(octet_length(queued_for), 0);
        -- A small row can be slow to print, and a read that ran out of time would be tried for ever.
        exit when total >= batch_bytes or clock_timestamp() > statement_timestamp() + interval '1 s';
    end loop;
end $$;
