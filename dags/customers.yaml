# Needs nothing. Each customer goes through a group of tasks, between a set-up and its teardown.
apiVersion: dagwright.dev/v1alpha1
kind: Pipeline
metadata:
  name: customers
spec:
  tasks:
    - name: create
      bash: {script: 'printf "scratch_{{ ds_nodash }}" > "$DAGWRIGHT_OUTPUT"'}

    - name: customers
      python:
        callable: json:loads
        args: ['[{"name": "ada", "orders": [20, 22]}, {"name": "bob", "orders": [7]}]']

    - name: customer
      dependsOn: [customers, create]
      forEach: {items: "{{ outputs.customers }}", maxActive: 2}
      group:
        tasks:
          - name: total
            python: {callable: "builtins:sum", args: ["{{ item.orders }}"]}

          - name: load
            dependsOn: [total]
            env:
              - {name: TABLE, value: "{{ outputs.create }}.{{ item.name }}"}
              - {name: TOTAL, value: "{{ outputs.total }}"}
            bash: {script: 'printf "%s" "$TABLE: $TOTAL" > "$DAGWRIGHT_OUTPUT"'}

    # The group's output has a map for each customer, or null for one that failed or was skipped.
    - name: report
      dependsOn: [customer]
      python:
        callable: builtins:sum
        args: ["{{ outputs.customer | map('default', {'total': none}) | map(attribute='total') | list }}"]

    # It waits for all that is downstream of create, and also runs after a failure or a cancel.
    - name: destroy
      teardown: {of: [create]}
      env: [{name: SCHEMA, value: "{{ outputs.create }}"}]
      bash: {script: 'echo "dropping $SCHEMA"'}
