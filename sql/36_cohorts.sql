-- The members of one app in one group. Each reports the milestones that it reaches, and waits in its line for those of
-- others. The first verdict holds for all of them.
--
-- Whatever changes a cohort holds the lock on its group's gates, so a member that begins to wait misses nothing.

create function towline.add_cohorts(cohorts json) returns void language plpgsql as $$
begin
    insert into towline.cohorts (id, group_id, tenant_id, app)
    select id, group_id, tenant_id, app from json_populate_recordset(null::towline.cohorts, cohorts);
    insert into towline.cohort_members (task_id, cohort_id, service_id, place, after)
    select member.task_id, cohort ->> 'id', member.service_id, member.ordinality, member.after
    from json_array_elements(cohorts) cohort,
         json_populate_recordset(null::towline.cohort_members, cohort -> 'members') with ordinality member;
end $$;

create function towline.describe_verdict(cohort towline.cohorts) returns jsonb language sql stable
return case when cohort.verdict = 'kept' then '"kept"' when cohort.verdict is not null then jsonb_build_object(
    'given_up', jsonb_build_object(
        'app', cohort.app, 'state', cohort.verdict, 'culprit', cohort.culprit, 'reason', cohort.reason,
        'lets_dependants_go', cohort.lets_dependants_go)) end;

create function towline.describe_cohort(wanted text) returns jsonb language plpgsql stable as $$
begin
    return (select jsonb_build_object(
        'tenant_id', c.tenant_id, 'app', c.app, 'number', c.number, 'verdict', towline.describe_verdict(c),
        'good_release', (towline.last_good_release(c.tenant_id, c.app)).number,
        'members', array(
            select jsonb_build_object('task_id', task_id, 'service_id', service_id, 'after', after, 'reached', reached,
                                      'plan', coalesce(plan, '{}'))
            from towline.cohort_members where cohort_id = c.id order by place),
        'resolved', (select coalesce(jsonb_object_agg(image, digest), '{}') from towline.tag_lookups l
                     where asker = (select seq from towline.tasks where id = c.group_id)
                       and l.tenant_id = c.tenant_id and digest is not null),
        'migrated_with', (select coalesce(jsonb_object_agg(image, digest), '{}')
                          from towline.cohort_members m, lateral (
                              select digests from towline.runs where task_id = m.task_id and state = 'succeeded'
                                 and cause = 'release_command' and jsonb_typeof(digests) = 'object' offset 0) run,
                               jsonb_each(digests) pairs (image, digest)
                          where cohort_id = c.id and reached >= 'migrated'))
        from towline.cohorts c where id = wanted);
end $$;

-- The task of a member that this one still waits for. After a verdict, that can only be one whose command still runs.
create function towline.awaited_member(task towline.tasks) returns text language plpgsql stable as $$
begin
    return (select other.task_id
            from towline.cohort_members own join towline.cohort_members other on other.cohort_id = own.cohort_id
            where own.task_id = task.id and other.reached < own.awaited_milestone
              and other.service_id = any(own.awaited_services)
              and (other.reached = 'migrating' or (select verdict is null from towline.cohorts where id = task.cohort_id))
            order by other.place limit 1);
end $$;

-- Whether a task behind a waiting member may supersede it. Only a worker can tell.
create function towline.is_contested(task towline.tasks) returns boolean language plpgsql stable as $$
begin
    return (towline.interrupter(task) is not null or exists (select from towline.last_rival(task)))
        and (select verdict is null from towline.cohorts where id = task.cohort_id);
end $$;

-- Puts a member back at the head of its line, until those services have reached that milestone. One that is contested
-- comes back after a pause, to ask. Returns its ticket if the wait is over already, or null when the lease is no longer
-- the caller's.
create function towline.await_members(
    task_id text, worker text, token integer, reason text, services text[], milestone text)
returns jsonb language plpgsql as $$
declare
    task towline.tasks;
begin
    perform towline.lock_order(alone => false);
    task := towline.lock_held(task_id, worker, token);
    if task.id is null then
        return null;
    end if;
    perform towline.lock_gates(task.group_id);
    update towline.cohort_members m set awaited_services = services, awaited_milestone = milestone::towline.milestone
    where m.task_id = task.id;
    if towline.awaited_member(task) is null then
        perform towline.postpone(task.id, worker, token, 'waiting', task.message, '0', false, 0);
        return jsonb_build_array(towline.ticket(task));
    end if;
    perform towline.postpone(task.id, worker, token, 'waiting', reason, '0', false, 0);
    update towline.tasks set runnable_at = case when towline.is_contested(task) then
        -- Asking composes two releases, so a large app asks no more often than a small one.
        clock_timestamp() + interval '100 ms'
            * (select greatest(count(*), 10) from towline.cohort_members where cohort_id = task.cohort_id) end
    where id = task.id;
    return '[]';
end $$;

-- Ends the pause of those of the members that have one, and returns them all.
create function towline.end_pauses(ids text[]) returns text[] language plpgsql as $$
begin
    update towline.tasks set runnable_at = null where id = any(array(
        select id from towline.tasks
        where id = any(ids) and (state = 'queued' and postponed_for = 'waiting' and runnable_at > clock_timestamp()) is true
        for no key update skip locked));
    return ids;
end $$;

-- Tells those who follow the group of a phase, once.
create function towline.enter_phase(wanted text, phase text) returns void language plpgsql as $$
declare
    cohort towline.cohorts;
    group_task towline.tasks;
begin
    update towline.cohorts set phases = phases || phase where id = wanted and phase <> all(phases) and phase is not null
    returning * into cohort;
    if found then
        select * into group_task from towline.tasks where id = cohort.group_id;
        group_task.state := 'running';
        group_task.message := format('app %s: %s', cohort.app, phase);
        perform towline.announce(group_task);
    end if;
end $$;

-- Gives a cohort up for the sake of a member with that outcome, unless it has a verdict. Returns the members whose wait
-- that may end.
create function towline.give_up(culprit_task towline.tasks, outcome_state text, outcome_message text) returns text[]
language plpgsql as $$
declare
    cohort towline.cohorts;
    members text[];
begin
    perform towline.lock_gates(culprit_task.group_id);
    members := array(select task_id from towline.cohort_members where cohort_id = culprit_task.cohort_id);
    update towline.cohorts set
        verdict = case when outcome_state in ('superseded', 'cancelled') then outcome_state else 'failed' end,
        culprit = culprit_task.service_id, reason = split_part(outcome_message, e'\n', 1),
        lets_dependants_go = culprit_task.lets_dependants_go
    where id = culprit_task.cohort_id and verdict is null returning * into cohort;
    if not found then
        return '{}';
    end if;
    update towline.app_releases set ended_at = clock_timestamp()
    where (tenant_id, app, number) = (cohort.tenant_id, cohort.app, cohort.number);
    perform towline.enter_phase(cohort.id, case cohort.verdict
        when 'failed' then format('giving the release up, because %s failed', cohort.culprit)
        else format('giving the release up, because it was %s', cohort.verdict) end);
    insert into towline.wake_ups select worker_id, id from towline.tasks
    where id = any(members) and (state = 'running' and parked_at_ms is not null) is true;
    return towline.end_pauses(members);
end $$;

-- For a member whose own work is over. Returns the members that may have waited for its command.
create function towline.end_command(task towline.tasks) returns text[] language plpgsql as $$
begin
    update towline.cohort_members set reached = 'checked' where task_id = task.id and reached = 'migrating';
    return array(select task_id from towline.cohort_members where found and cohort_id = task.cohort_id);
end $$;

-- Records a member's milestone, unless the cohort has a verdict. Returns the members whose wait that ends.
create function towline.reach(task towline.tasks, progress jsonb, keep integer) returns text[] language plpgsql as $$
declare
    milestone constant towline.milestone := progress ->> 'milestone';
    cohort towline.cohorts;
    slowest towline.milestone;
begin
    perform towline.lock_gates(task.group_id);
    select * into cohort from towline.cohorts where id = task.cohort_id and verdict is null;
    if not found then
        return '{}';
    end if;
    update towline.cohort_members
    set reached = greatest(reached, milestone), plan = coalesce(nullif(progress -> 'plan', 'null'), plan)
    where task_id = task.id;
    perform towline.enter_phase(cohort.id, progress ->> 'phase');

    slowest := (select min(reached) from towline.cohort_members where cohort_id = cohort.id);
    if milestone = 'checked' and slowest = 'checked' and towline.has_news(cohort) then
        perform towline.begin_app_release(cohort, keep);
    elsif slowest = 'released' then
        update towline.cohorts set verdict = 'kept' where id = cohort.id;
        update towline.app_releases set good = true, ended_at = clock_timestamp()
        where (tenant_id, app, number) = (cohort.tenant_id, cohort.app, cohort.number);
    end if;
    return towline.end_pauses(array(
        with behind as materialized (
            select named, array(select service_id from towline.cohort_members
                                where cohort_id = cohort.id and reached < named) as services
            from unnest(enum_range(null, milestone)) named)
        select task_id from towline.cohort_members join behind on named = awaited_milestone
        where cohort_id = cohort.id and task.service_id = any(awaited_services) and not awaited_services && services));
end $$;

-- Takes a member's news: a milestone, or an outcome that gives the cohort up. With `conclusion` it also ends the
-- member's own work, whose findings and carryover that has. Returns the cohort and tickets, or null when the lease is no
-- longer the caller's.
create function towline.tell_cohort(
    task_id text, worker text, token integer, news jsonb, conclusion jsonb, keep integer)
returns jsonb language plpgsql as $$
declare
    task towline.tasks;
    freed text[];
begin
    perform towline.lock_order(alone => false);
    task := towline.lock_held(task_id, worker, token);
    if task.id is null then
        return null;
    end if;
    if conclusion is not null then
        perform towline.end_program(task.id, worker, token, conclusion -> 'findings', conclusion -> 'carryover',
                                    keeps_deadline => false, yields_again => true);
        -- A cancellation has done its work by now. Only another one cuts the way back short.
        update towline.tasks set cancel_requested = false where id = task.id returning * into task;
    end if;
    if news ? 'gives_up' then
        freed := towline.give_up(task, news #>> '{gives_up,state}', news #>> '{gives_up,message}');
        -- A definition that fails its check is on record too, so that a rollback knows that there is nothing to undo.
        perform towline.begin_app_release(c, keep) from towline.cohorts c
        where id = task.cohort_id and freed <> '{}' and verdict = 'failed' and number is null
          and news #>> '{gives_up,code}' <> 'release_not_found'
          and exists (select from towline.cohort_members where cohort_id = c.id and reached < 'checked');
    else
        freed := towline.reach(task, news -> 'reached', keep);
    end if;
    if conclusion is not null then
        freed := freed || towline.end_command(task);
    end if;
    return jsonb_build_object('tickets', towline.promote(freed), 'cohort', towline.describe_cohort(task.cohort_id));
end $$;

-- For a member that has ended, however it did. Returns the members whose wait that ends.
create function towline.leave_cohort(task towline.tasks) returns text[] language plpgsql as $$
declare
    freed constant text[] := towline.give_up(task, task.state, task.message);
begin
    perform towline.record_member_release(task);
    return freed || towline.end_command(task);
end $$;

-- Gives up the cohorts of a task that is cancelled: its own, or for a group those of its members. Returns the members
-- that the cancellation is to leave alone, because they have only a verdict to carry out, and the members whose wait
-- has ended.
create function towline.cancel_cohorts(target text, out spared text[], out freed text[]) language plpgsql as $$
declare
    task towline.tasks;
    verdict_before text;
begin
    spared := '{}';
    freed := '{}';
    for task in select distinct on (cohort_id) * from towline.tasks
                where (id = target or group_id = target) and (finished_at is null and cohort_id is not null) is true
                order by cohort_id, state = 'running' desc, seq
    loop
        verdict_before := (select verdict from towline.cohorts where id = task.cohort_id);
        continue when verdict_before <> 'kept';
        freed := freed || towline.give_up(task, 'cancelled', '');
        spared := spared || array(select task_id from towline.cohort_members
                                  where cohort_id = task.cohort_id and reached = 'released');
    end loop;
end $$;
