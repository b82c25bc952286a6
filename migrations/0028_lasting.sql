-- A session that has ended its transaction or its life, or began it after pg_stat_activity was first
-- read in this one, has held its lock for a moment only. Its state is null where its age is hidden.
create or replace function towline.describe_lasting(session integer) returns text language sql stable return case
    when session = 0 or exists (
        select from pg_stat_activity where pid = session and (state is null or xact_start <= now() - interval '5 s'))
    then towline.describe_session(session) end;
