# The Grafana dashboard, three panels to a row. Each query stands under its legend.
- title: Runs ended in the last hour
  queries:
    "{{phase}}": sum by (phase) (increase(dagwright_runs_total{namespace=~"$namespace"}[1h]))
- title: Tasks ended in the last hour
  queries:
    "{{phase}}": sum by (phase) (increase(dagwright_tasks_total{namespace=~"$namespace"}[1h]))
- title: Unfinished runs
  queries:
    "{{phase}}": sum by (phase) (dagwright_active_runs{namespace=~"$namespace"})
    Late: sum(dagwright_late_runs{namespace=~"$namespace"})
    Stalled: sum(dagwright_stalled_runs{namespace=~"$namespace"})
- title: Longest since a success
  type: bargauge
  unit: s
  queries:
    "{{namespace}}/{{pipeline}}": topk(10, time() - dagwright_pipeline_last_success_timestamp_seconds{namespace=~"$namespace"})
- title: Next runs
  type: bargauge
  unit: s
  queries:
    "{{namespace}}/{{pipeline}}": bottomk(10, dagwright_pipeline_next_run_timestamp_seconds{namespace=~"$namespace"} - time())
- title: Time since a dataset's last update
  unit: s
  queries:
    "{{namespace}}/{{dataset}}": topk(10, time() - dagwright_dataset_last_update_timestamp_seconds{namespace=~"$namespace"})
- title: Runs waiting for data
  queries:
    "{{namespace}}/{{pipeline}}": dagwright_runs_waiting_for_data{namespace=~"$namespace"} > 0
- title: Pools
  queries:
    "{{pool}} slots": dagwright_pool_slots{namespace=~"$namespace"}
    "{{pool}} used": dagwright_pool_used_slots{namespace=~"$namespace"}
    "{{pool}} waiting": dagwright_pool_waiting_tasks{namespace=~"$namespace"}
- title: Durations, 95th percentile
  unit: s
  queries:
    Runs: histogram_quantile(0.95, sum by (le) (rate(dagwright_run_duration_seconds_bucket[1h])))
    Tasks: histogram_quantile(0.95, sum by (le) (rate(dagwright_task_duration_seconds_bucket[1h])))
- title: Delays, 99th percentile
  unit: s
  queries:
    Ready to pod created: histogram_quantile(0.99, sum by (le) (rate(dagwright_task_start_delay_seconds_bucket[1h])))
    Tick to run created: histogram_quantile(0.99, sum by (le) (rate(dagwright_schedule_lag_seconds_bucket[1h])))
- title: Queue depth
  queries:
    "{{queue}}": sum by (queue) (dagwright_queue_depth)
- title: API errors a second
  queries:
    "{{code}}": sum by (code) (rate(dagwright_api_errors_total[5m]))
- title: Age of the last good sync
  unit: s
  queries:
    Age: max(dagwright_last_sync_age_seconds)
- title: Leaders
  queries:
    Leading: sum(dagwright_leader)
    Replicas: count(dagwright_leader)
