-- The function of two arguments stays, because platforms may have grants on it, or objects that depend on it. Beside
-- it, one with two defaults would make its calls ambiguous, so there are two more.

create function towline.enqueue(type text, body jsonb, id text, username text default null) returns text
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
    if found and (earlier.type <> type or coalesce(earlier.service_id <> body ->> 'service_id', earlier.tenant_id <> body ->> 'tenant_id')) then
        raise unique_violation using message = format('the id %s belongs to a task with other content', id);
    end if;
    insert into towline.inbox (id, type, body, username) values (enqueue.id, enqueue.type, enqueue.body, nullif(enqueue.username, ''));
    perform pg_notify('towline_inbox', '');
    return id;
end $$;

comment on function towline.enqueue(text, jsonb, text, text) is 'The same, with an id and a user. The same id again is the same task.';

-- This one serves a call that names only the user. For a third argument without a name, PostgreSQL prefers text to this type.
create domain towline.user_name as text;
create function towline.enqueue(type text, body jsonb, username towline.user_name) returns text language sql
return towline.enqueue(type, body, null::text, username::text);
