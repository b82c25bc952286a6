-- Deletes what ended long ago, a batch at a time.

-- Deletes a batch of what ended, or was removed, before a given time. True if there may be more. A row that someone has
-- locked is left for the next time. A worker that has died stays on record for a day.
create function towline.expire(before timestamptz) returns boolean language plpgsql as $$
declare
    batch constant integer := 2000;
    deleted_tasks integer;
    deleted_states integer;
begin
    if not pg_try_advisory_xact_lock(hashtext('towline.expire'), 0) then
        return false;
    end if;
    delete from towline.tasks where id = any(array(
        select id from towline.tasks t where finished_at < before
           and (group_id is null or (select finished_at is null from towline.tasks g
                                     where g.id = t.group_id) is not true)
        order by finished_at limit batch for update skip locked));
    get diagnostics deleted_tasks = row_count;

    -- A service that is still defined keeps its row, so that its releases go on counting upwards.
    delete from towline.service_states where service_id = any(array(
        select service_id from towline.service_states s where namespace is null and cleared_at < before
           and (select id from towline.services where id = s.service_id) is null
           and towline.head_of_line(service_id) is null
        limit batch for update skip locked));
    get diagnostics deleted_states = row_count;

    delete from towline.used_namespaces where ctid = any(array(
        select ctid from towline.used_namespaces where cleared_at < before for update skip locked));
    delete from towline.outbox where created_at < before and (is_reply or payload ->> 'step' = 'appruntime');
    delete from towline.suspensions s where ended_at < before and marked_namespace is null
        and not exists (select from towline.tasks
                        where tenant_id = s.tenant_id and finished_at is null and seq < end_seq);
    delete from towline.tag_lookups where asked_at < now() - interval '7 days';
    delete from towline.workers where seen_at < now() - interval '1 day';
    return batch in (deleted_tasks, deleted_states);
end $$;

create function towline.expire_runs(before timestamptz) returns boolean language plpgsql as $$
declare
    batch constant integer := 2000;
    deleted integer;
begin
    -- A task that has not ended must still find what it has run.
    delete from towline.runs where id = any(array(
        select id from towline.runs r where finished_at < before
           and (select finished_at is null from towline.tasks where id = r.task_id) is not true
        limit batch for update skip locked));
    get diagnostics deleted = row_count;
    return deleted = batch;
end $$;

-- True if there may be more.
create function towline.expire_domain_locks() returns boolean language plpgsql as $$
declare
    batch constant integer := 2000;
    deleted integer;
begin
    delete from towline.domain_locks
    where name = any(array(select name from towline.domain_locks limit batch for update skip locked));
    get diagnostics deleted = row_count;
    return deleted = batch;
end $$;
