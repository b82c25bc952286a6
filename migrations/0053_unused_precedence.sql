comment on column towline.tasks.precedence is
    'When it ends the waiting of the tasks before it: always, if_unused, if_valid, if_different, or null for never.';
