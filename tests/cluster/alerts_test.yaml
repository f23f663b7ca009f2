# For `promtool test rules`, whose clock starts at 0. The test puts the chart's rules beside this file.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'dagwright_dataset_fresh{job="dagwright",namespace="n",dataset="orders"}', values: 1x4 0x4 1x5}
    alert_rule_test:
      - {alertname: DagwrightDatasetOverdue, eval_time: 4m}
      - alertname: DagwrightDatasetOverdue
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", dataset: orders}
            exp_annotations: {summary: "orders is past its freshWithin. See: dagwright why dataset/orders -n n"}
      - {alertname: DagwrightDatasetOverdue, eval_time: 11m}

  - interval: 1m
    input_series:
      - {series: 'dagwright_pipeline_last_failure_timestamp_seconds{job="dagwright",namespace="n",pipeline="broken"}', values: 60x60}
      - {series: 'dagwright_pipeline_last_failure_timestamp_seconds{job="dagwright",namespace="n",pipeline="mended"}', values: 60x60}
      - {series: 'dagwright_pipeline_last_success_timestamp_seconds{job="dagwright",namespace="n",pipeline="mended"}', values: 90x60}
    alert_rule_test:
      - alertname: DagwrightRunFailed
        eval_time: 5m
        exp_alerts:
          - &broken
            exp_labels: {severity: warning, namespace: "n", pipeline: broken}
            exp_annotations: {summary: "A run of broken failed. See: dagwright get broken -n n"}
          - exp_labels: {severity: warning, namespace: "n", pipeline: mended}
            exp_annotations: {summary: "A run of mended failed. See: dagwright get mended -n n"}
      - {alertname: DagwrightRunFailed, eval_time: 30m, exp_alerts: [*broken]}

  - interval: 1m
    input_series:
      - {series: 'dagwright_late_runs{job="dagwright",namespace="n",pipeline="p"}', values: 0 1 1 0}
      - {series: 'dagwright_pipeline_valid{job="dagwright",namespace="n",pipeline="p"}', values: 0x20 1x5}
    alert_rule_test:
      - alertname: DagwrightRunLate
        eval_time: 2m
        exp_alerts:
          - exp_labels: &p {severity: warning, namespace: "n", pipeline: p}
            exp_annotations: {summary: A run of p is past its lateAfter.}
      - {alertname: DagwrightRunLate, eval_time: 3m}
      - alertname: DagwrightPipelineInvalid
        eval_time: 16m
        exp_alerts: [{exp_labels: *p, exp_annotations: {summary: "p is not valid, so it gets no runs."}}]
      - {alertname: DagwrightPipelineInvalid, eval_time: 22m}

  - interval: 1m
    input_series:
      - {series: 'dagwright_pipeline_next_run_timestamp_seconds{job="dagwright",namespace="n",pipeline="p"}', values: 300x30}
      - {series: 'dagwright_pipeline_next_run_timestamp_seconds{job="dagwright",namespace="n",pipeline="ok"}', values: 60+60x60}
      - {series: 'dagwright_stalled_runs{job="dagwright",namespace="n",pipeline="p"}', values: 0x40 1x20}
    alert_rule_test:
      - {alertname: DagwrightRunNeverStarted, eval_time: 15m}
      - alertname: DagwrightRunNeverStarted
        eval_time: 25m
        exp_alerts: &due [{exp_labels: *p, exp_annotations: {summary: A run of p is due and has not started.}}]
      - {alertname: DagwrightRunNeverStarted, eval_time: 45m}
      - {alertname: DagwrightRunNeverStarted, eval_time: 59m, exp_alerts: *due}

  - interval: 1m
    input_series:
      - {series: 'dagwright_leader{job="dagwright",pod="a"}', values: 1x9 0x9 1x40}
      - {series: 'dagwright_leader{job="dagwright",pod="b"}', values: 0x60}
      - {series: 'dagwright_last_sync_age_seconds{job="dagwright"}', values: 20x29 400x9 20x20}
      - {series: 'dagwright_queue_longest_wait_seconds{job="dagwright",queue="runs"}', values: 0x49 400x10}
    alert_rule_test:
      - {alertname: DagwrightControllerStuck, eval_time: 9m}
      - alertname: DagwrightControllerStuck
        eval_time: 18m
        exp_alerts: &stuck
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No controller is leading, hearing from the API server and getting through its work."}
      - {alertname: DagwrightControllerStuck, eval_time: 28m}
      - {alertname: DagwrightControllerStuck, eval_time: 38m, exp_alerts: *stuck}
      - {alertname: DagwrightControllerStuck, eval_time: 58m, exp_alerts: *stuck}

  - interval: 1m
    input_series:
      - {series: 'dagwright_watch_up{job="dagwright",namespace="n",resource="pods"}', values: 0x9 1x9}
      - {series: 'dagwright_watch_up{job="dagwright",namespace="n",resource="pools"}', values: 1x19}
      - {series: 'dagwright_watch_up{job="dagwright",namespace="other",resource="pods"}', values: 1x19}
    alert_rule_test:
      - {alertname: DagwrightWatchDown, eval_time: 3m}
      - alertname: DagwrightWatchDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n"}
            exp_annotations: {summary: "The controller cannot watch all it needs, so runs are slow or wait. Its log says why."}
      - {alertname: DagwrightWatchDown, eval_time: 12m}

  - interval: 1m
    input_series:
      - {series: 'dagwright_archive_backlog{job="dagwright"}', values: 0 5x59 0x60}
      - {series: 'dagwright_archive_lost_logs_total{job="dagwright"}', values: 0x89 1x30}
    alert_rule_test:
      - {alertname: DagwrightArchiveBehind, eval_time: 20m}
      - alertname: DagwrightArchiveBehind
        eval_time: 55m
        exp_alerts: &behind
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The archive is not keeping up. The controller's log says why.}
      - {alertname: DagwrightArchiveBehind, eval_time: 70m}
      - {alertname: DagwrightArchiveBehind, eval_time: 110m, exp_alerts: *behind}

  - interval: 1m
    input_series:
      - {series: 'dagwright_recurring_errors{job="dagwright",namespace="n",resource="pipelines"}', values: 1x7 stale}
    alert_rule_test:
      - {alertname: DagwrightRecurringError, eval_time: 4m}
      - alertname: DagwrightRecurringError
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", resource: pipelines}
            exp_annotations: {summary: "The controller keeps failing. See: kubectl get pipelines -n n"}
      - {alertname: DagwrightRecurringError, eval_time: 9m}

  - interval: 1m
    input_series:
      - {series: 'dagwright_store_up{job="dagwright"}', values: 1 0x4 1x4 0x14 1x5}
      - {series: 'dagwright_store_sweep_failures{job="dagwright-store"}', values: 1x69 0x10}
    alert_rule_test:
      - {alertname: DagwrightStoreDown, eval_time: 15m}
      - alertname: DagwrightStoreDown
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The controller cannot use the store, so tasks that need it wait. The controller's log says why."}
      - {alertname: DagwrightStoreDown, eval_time: 28m}
      - {alertname: DagwrightStoreSweepFailing, eval_time: 50m}
      - alertname: DagwrightStoreSweepFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The store cannot remove what is past history.keep. Its log says why.}
      - {alertname: DagwrightStoreSweepFailing, eval_time: 75m}

  - interval: 1m
    input_series:
      - {series: 'dagwright_store_volume_bytes{job="dagwright-store"}', values: 100x120}
      - {series: 'dagwright_store_volume_free_bytes{job="dagwright-store"}', values: 16x19 14x19 50x80}
      - {series: 'dagwright_store_volume_inodes{job="dagwright-store"}', values: 100x120}
      - {series: 'dagwright_store_volume_free_inodes{job="dagwright-store"}', values: 90x49 5x19 90x50}
      - {series: 'dagwright_store_dropped_total{job="dagwright-store"}', values: 0x29 3x90}
      - {series: 'dagwright_store_replies_total{job="dagwright-store",code="507"}', values: 0x39 1x80}
      - {series: 'dagwright_store_replies_total{job="dagwright-store",code="200"}', values: 0+5x120}
    alert_rule_test:
      - {alertname: DagwrightStoreAlmostFull, eval_time: 19m}
      - alertname: DagwrightStoreAlmostFull
        eval_time: 38m
        exp_alerts: &almost
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The store's volume is over 85% full. Raise store.volume.size, or lower history.keep."}
      - {alertname: DagwrightStoreAlmostFull, eval_time: 45m}
      - {alertname: DagwrightStoreAlmostFull, eval_time: 68m, exp_alerts: *almost}
      - {alertname: DagwrightStoreDropping, eval_time: 25m}
      - alertname: DagwrightStoreDropping
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The store's volume is full, and history is dropped before its time. The store's log says whose."}
      - {alertname: DagwrightStoreDropping, eval_time: 100m}
      - {alertname: DagwrightStoreRefusing, eval_time: 35m}
      - alertname: DagwrightStoreRefusing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The store has no room for an output or a log, even without history. Raise store.volume.size."}
      - {alertname: DagwrightStoreRefusing, eval_time: 60m}
