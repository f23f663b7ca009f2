apiVersion: dagwright.dev/v1alpha1
kind: Pipeline
metadata:
  name: shop
spec:
  description: Loads a day's orders into the warehouse, models them with dbt, and reports on the week.
  schedule: {cron: "@daily"}
  # dbt rebuilds the same tables in each run.
  maxActiveRuns: 1
  code:
    git: {url: https://git.example.com/data/dagwright.git, ref: main, path: examples/shop}
  params:
    tolerance: {type: number, default: 0.05, description: The share of order lines that may be unusable.}
  tasks:
    - name: extract
      retries: 3
      http:
        connection: shop-api
        url: /orders
        query: {day: "{{ ds }}"}

    - name: clean
      dependsOn: [extract]
      python: {callable: "shop.cleaning:clean", args: ["{{ outputs.extract }}"]}

    - name: gate
      dependsOn: [clean]
      python:
        callable: shop.quality:check
        args: ["{{ outputs.clean.lines }}", "{{ outputs.clean.rejects }}", "{{ params.tolerance }}"]

    - name: load
      dependsOn: [gate]
      connections: [warehouse]
      python: {callable: "shop.warehouse:replace_day", args: ["{{ outputs.clean.lines }}", "{{ ds }}"]}

    - name: dbt
      dependsOn: [load]
      connections: [warehouse]
      bash: {script: cd dbt && dbt build}

    - name: sales
      dependsOn: [dbt]
      connections: [warehouse]
      python: {callable: "shop.warehouse:week_until", args: ["{{ ds }}"]}

    - name: report
      dependsOn: [sales]
      python:
        callable: shop.report:write
        args: ["{{ outputs.sales }}", "{{ outputs.clean.rejects }}", "{{ ds }}"]
