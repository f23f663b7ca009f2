# A Prometheus rule file. The chart puts the names of its Services in place of the jobs'.
groups:
  - name: dagwright
    rules:
      - alert: DagwrightRunFailed
        # Until a later run succeeds, and for at least 15 minutes.
        expr: |
          max by (namespace, pipeline) (dagwright_pipeline_last_failure_timestamp_seconds{job="dagwright"})
          unless max by (namespace, pipeline) (
            dagwright_pipeline_last_failure_timestamp_seconds{job="dagwright"} < time() - 900
            < dagwright_pipeline_last_success_timestamp_seconds{job="dagwright"}
          )
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.pipeline }} failed. See: dagwright get {{ $labels.pipeline }} -n {{ $labels.namespace }}"
      - alert: DagwrightRunLate
        expr: max by (namespace, pipeline) (dagwright_late_runs{job="dagwright"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.pipeline }} is past its lateAfter."
      - alert: DagwrightRunNeverStarted
        expr: |
          max by (namespace, pipeline) (dagwright_pipeline_next_run_timestamp_seconds{job="dagwright"}) < time()
          or max by (namespace, pipeline) (dagwright_stalled_runs{job="dagwright"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.pipeline }} is due and has not started."
      - alert: DagwrightDatasetOverdue
        expr: max by (namespace, dataset) (dagwright_dataset_fresh{job="dagwright"}) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dataset }} is past its freshWithin. See: dagwright why dataset/{{ $labels.dataset }} -n {{ $labels.namespace }}"
      - alert: DagwrightPipelineInvalid
        expr: max by (namespace, pipeline) (dagwright_pipeline_valid{job="dagwright"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is not valid, so it gets no runs."
      - alert: DagwrightRecurringError
        expr: max by (namespace, resource) (dagwright_recurring_errors{job="dagwright"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller keeps failing. See: kubectl get {{ $labels.resource }} -n {{ $labels.namespace }}"
      - alert: DagwrightControllerStuck
        expr: |
          absent(dagwright_leader{job="dagwright"} == 1)
          or max(dagwright_last_sync_age_seconds{job="dagwright"}) > 180
          or max(dagwright_queue_longest_wait_seconds{job="dagwright"}) > 180
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No controller is leading, hearing from the API server and getting through its work."
      - alert: DagwrightWatchDown
        expr: min by (namespace) (dagwright_watch_up{job="dagwright"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller cannot watch all it needs, so runs are slow or wait. Its log says why."
      - alert: DagwrightArchiveBehind
        expr: |
          max(min_over_time(dagwright_archive_backlog{job="dagwright"}[30m])) > 0
          or max(increase(dagwright_archive_lost_logs_total{job="dagwright"}[30m])) > 0
          or max(increase(dagwright_archive_lost_runs_total{job="dagwright"}[30m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The archive is not keeping up. The controller's log says why."
      - alert: DagwrightStoreDown
        expr: max(dagwright_store_up{job="dagwright"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The controller cannot use the store, so tasks that need it wait. The controller's log says why."
      - alert: DagwrightStoreAlmostFull
        expr: |
          min(dagwright_store_volume_free_bytes{job="dagwright-store"} / dagwright_store_volume_bytes) < 0.15
          or min(dagwright_store_volume_free_inodes{job="dagwright-store"} / dagwright_store_volume_inodes) < 0.15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The store's volume is over 85% full. Raise store.volume.size, or lower history.keep."
      - alert: DagwrightStoreDropping
        expr: sum(increase(dagwright_store_dropped_total{job="dagwright-store"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The store's volume is full, and history is dropped before its time. The store's log says whose."
      - alert: DagwrightStoreRefusing
        expr: sum(increase(dagwright_store_replies_total{job="dagwright-store",code="507"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store has no room for an output or a log, even without history. Raise store.volume.size."
      - alert: DagwrightStoreSweepFailing
        expr: max(dagwright_store_sweep_failures{job="dagwright-store"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The store cannot remove what is past history.keep. Its log says why."
