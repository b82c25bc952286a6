-- What whoever is on call needs to see.

alter table towline.applied_policies add column policy jsonb, add column pod_security text;
comment on column towline.applied_policies.policy is 'As the tenant''s row had it. Null if 0.2.0 has applied it.';
comment on column towline.applied_policies.pod_security is 'The level in force, which may be the pool''s.';

alter table towline.workers add column stalled_tasks jsonb not null default '{}';
comment on column towline.workers.stalled_tasks is 'By cause, the ids of the tasks that it has found to be stuck.';

create index tasks_for_trouble on towline.tasks (created_at) where username = 'towline (watching a canary)';
