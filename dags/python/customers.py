"""dags/customers.yaml, in Python."""

from dagwright import Bash, Group, Pipeline, Python

with Pipeline("customers"):
    create = Bash("create", script='printf "scratch_{{ ds_nodash }}" > "$DAGWRIGHT_OUTPUT"')
    customers = Python(
        "customers",
        callable="json:loads",
        args=['[{"name": "ada", "orders": [20, 22]}, {"name": "bob", "orders": [7]}]'],
    )

    with Group("customer", for_each=customers, max_active=2) as item:
        total = Python("total", callable="builtins:sum", args=[item["orders"]])
        Bash(
            "load",
            script='printf "%s" "$TABLE: $TOTAL" > "$DAGWRIGHT_OUTPUT"',
            env={"TABLE": f"{create}.{item['name']}", "TOTAL": total},
        )

    Python("report", callable="builtins:sum", args=[total])
    Bash("destroy", teardown=create, script='echo "dropping $SCHEMA"', env={"SCHEMA": create})
