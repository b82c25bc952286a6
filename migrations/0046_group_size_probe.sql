-- This trigger runs for each member that ends, so it must not read the whole of a large group each time.
-- A bitmap scan would, though 101 members are enough to tell that the group is large. So would a commit that ends many
-- members and lasts more than a second, unless the second is counted from the transaction's start.
create or replace function towline.announce_group() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    group_task towline.tasks;
    announced_at timestamptz := (select time from towline.task_events where task_id = new.group_id order by id desc limit 1);
begin
    if announced_at is not null and new.finished_at is null or announced_at is null and new.lease = 0 then
        return null;
    end if;
    -- Counting the members of a large group after each one would take as long as running them.
    if announced_at > now() - interval '1 s' then
        perform from towline.tasks where group_id = new.group_id offset 100 limit 1;
        if found then
            return null;
        end if;
    end if;

    select * into group_task from towline.tasks
    where id = new.group_id and (state = 'queued' and runnable_at is null) is true for no key update skip locked;
    if not found or group_task.message = towline.progress_of(new.group_id) then
        return null;
    end if;
    update towline.tasks set message = towline.progress_of(id), started_at = coalesce(started_at, new.started_at, clock_timestamp())
    where id = new.group_id returning * into group_task;
    group_task.state := 'running';
    perform towline.announce(group_task, beginning => announced_at is null);
    return null;
end $$;
