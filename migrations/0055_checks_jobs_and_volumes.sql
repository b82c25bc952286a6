alter table towline.tcp_rules add column annotations jsonb not null default '{}'
    constraint annotations_are_an_object_of_strings
    check (jsonb_typeof(annotations) = 'object' and not annotations @? 'strict $.* ? (@.type() != "string")');
comment on column towline.tcp_rules.annotations is
    'For the Service; only those that the operator allows are passed on.';

alter table towline.services add column drain_seconds towline.seconds;
comment on column towline.services.drain_seconds is
    'How long a pod serves on after it is told to go. Null: 3, or 40 behind a cloud''s own load balancer.';
