groups:
  - name: towline
    rules:
      - alert: TowlineHasNoReadyWorker
        expr: max(towline_ready) == 0 or absent(towline_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready. Tasks are kept, and wait.
          description: Run `towline doctor`, or read /readyz on a worker.
      - alert: TowlineWorkerNotReady
        expr: towline_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} is not ready."
          description: Its /readyz names what it lacks.
      - alert: TowlineClusterSilent
        expr: max by (cluster_id) (towline_cluster_silent) > 0
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster_id }} is silent. Its statuses are stale, and its tasks wait."
          description: "`towline doctor` says what its workers lack, or that none reaches the database."
      - alert: TowlineBacklog
        expr: min_over_time(max(towline_backlog{state="runnable"})[10m:1m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Tasks keep waiting for a slot.
          description: Add workers, or raise TOWLINE_MAX_TASKS.
      - alert: TowlineIntakeStalled
        expr: max(towline_stalls{kind="intake"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: New tasks don't reach the ledger. They are kept, and wait.
          description: "`towline doctor` names the cause."
      - alert: TowlineWaitsForLock
        expr: max(towline_stalls{kind="lock"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait for a lock that an open transaction holds in the database.
          description: "`towline doctor` names the session."
      - alert: TowlineTaskNotRunnable
        expr: max(towline_stalls{kind="turn"}) > 0 or sum(increase(towline_overlooked_tasks_total[15m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A task's turn came, and it did not become runnable or no worker took it.
          description: "`towline doctor` names those that still wait, and the workers' log those that rescue promoted."
      - alert: TowlineScheduleBlocked
        expr: max(towline_stalls{kind="schedule"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job's scheduled runs can't begin.
          description: "`towline doctor` names the job and the cause."
      - alert: TowlineTasksFail
        expr: >
          sum(increase(towline_tasks_total{outcome=~"failed|timed_out"}[15m]))
          > 5 + 0.25 * sum(increase(towline_tasks_total[15m]))
        labels: {severity: warning}
        annotations:
          summary: More than a quarter of the tasks fail.
          description: "`towline tasks --state went_wrong` shows the causes."
      - alert: TowlineDeadLetters
        expr: sum(increase(towline_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A publisher sends messages that can't be tasks.
          description: "`towline dead list` shows the reasons."
      - alert: TowlineSubscriberLosesEvents
        expr: sum(increase(towline_refused_events_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A subscriber's queue refuses events, and has lost some.
          description: Find the queue on the events exchange that is full. SQL still has every outcome.
      - alert: TowlineServicesHaveDrifted
        expr: max(towline_drifted_services) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Services differ from their release.
          description: "`towline drift` says how, and a `converge` task puts them back."
      - alert: TowlineCertificatesExpire
        expr: max(towline_expiring_certificates) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Certificates that are being served expire within 14 days, or have expired.
          description: "`towline doctor` names them."
      - alert: TowlineMirrorHasNoLeader
        expr: max(towline_leader{role="mirror"}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Nobody keeps the mirror, so statuses are stale.
          description: Workers elect a leader through the database; check that they reach it.
      - alert: TowlineMirrorWritesFail
        expr: sum by (sink) (rate(towline_mirror_events_total{result="failure"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Writes to the sink {{ $labels.sink }} fail. They are retried."
          description: The leading worker's log has the cause.
