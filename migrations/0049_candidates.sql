-- A service's state says why its latest release is a candidate.

alter table towline.service_states add column candidate text;
comment on column towline.service_states.candidate is
    'Why `release` is a candidate: upgrade, canary_step, promotion or way_back. Null once it has proven itself.';
comment on column towline.service_states.stable is
    'While `release` is a candidate, the release that it is to replace. Otherwise null.';
comment on column towline.tasks.decision is
    'The task''s program, or between two programs what it carries over, so that a later attempt goes on from there.';

-- Until now that followed from how the two releases differ.
update towline.service_states s set candidate = coalesce((
    select case
        when latest.revision is distinct from stable.revision then
            case when latest.revision = stable.spec #>> '{canary,pod,revision}' then 'promotion' else 'upgrade' end
        -- A step to the weight that is in force already makes no release.
        when latest.spec ? 'canary' and latest.number = stable.number then 'canary_step'
        -- The way back from a promotion has a canary too.
        when latest.spec ? 'canary' and latest.cause in ('canary', 'rolling_upgrade') and latest.restores is null
            then 'canary_step'
        else 'way_back' end
    from towline.releases latest, towline.releases stable
    where (latest.service_id, latest.number) = (s.service_id, s.release)
      and (stable.service_id, stable.number) = (s.service_id, s.stable)), 'upgrade')
where s.stable is not null;

alter table towline.service_states
    add constraint candidate_has_a_purpose check (candidate in ('upgrade', 'canary_step', 'promotion', 'way_back')),
    add constraint candidate_has_a_stable_release check ((candidate is null) = (stable is null));
