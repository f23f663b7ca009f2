# Hourly orders feed a daily report in another namespace, and that a monthly one. See docs/datasets.md.
# Create the namespaces sales and finance first. Then correct an hour, and watch one day and one month run again:
#   dagwright trigger load-orders --date 2025-01-31T09:00 -n sales
apiVersion: dagwright.dev/v1alpha1
kind: Dataset
metadata: {name: orders, namespace: sales}
spec:
  description: One row for each order.
  sharedWith: [finance]
---
apiVersion: dagwright.dev/v1alpha1
kind: Pipeline
metadata: {name: load-orders, namespace: sales}
spec:
  schedule: {cron: "@hourly", startDate: "2025-01-30 22:00", endDate: "2025-01-31", catchup: true}
  tasks:
    - name: load
      produces: [orders]
      bash: {script: 'echo "the orders from {{ data_interval_start }} to {{ data_interval_end }}"'}
---
apiVersion: dagwright.dev/v1alpha1
kind: Pipeline
metadata: {name: daily-report, namespace: finance}
spec:
  schedule: {cron: "@daily", timeZone: Europe/London, startDate: "2025-01-30", endDate: "2025-01-31", catchup: true}
  needs: [sales/orders]
  whenStale: Rerun
  tasks:
    - name: report
      produces: [revenue]
      bash: {script: 'echo "the revenue of {{ ds }}"'}
---
apiVersion: dagwright.dev/v1alpha1
kind: Pipeline
metadata: {name: monthly-report, namespace: finance}
spec:
  schedule: {cron: "@monthly", startDate: "2025-01-01", endDate: "2025-01-01", catchup: true}
  needs: [revenue]
  whenStale: Rerun
  tasks:
    - name: report
      bash: {script: 'echo "the month from {{ ds }}"'}
