"""Makes random templates, and a DAG file in which real Airflow renders them."""

import random

DATES = [
    "2025-03-30T00:30:00",
    "2025-03-29T23:00:00",
    "2025-10-26T01:30:00",
    "2024-02-29T23:59:59",
    "2025-11-02T05:30:00",
]
ZONES = ["UTC", "Europe/Berlin", "America/New_York"]
PARAMS = {"n": 3, "name": "It's {{ 7 }}", "on": True, "cfg": {"a": [1, None], "b": 1.5}}
# Each kind lists its forms, and the first three need no other. Some are there because they must be refused.
_FORMS = {
    "moment": [
        *("logical_date", "data_interval_end", "data_interval_start", "execution_date"),
        *("<moment>.add(<unit>=<int>)", "<moment>.subtract(months=<int>, <unit>=<int>)", "<moment>.replace(hour=2)"),
        *("(<moment> - macros.timedelta(<unit>=<int>))", "(<moment> + macros.timedelta(<int>, hours=5))"),
        *("<moment>.start_of('<period>')", "<moment>.end_of('<period>')", "<moment>.in_timezone('<zone>')"),
    ],
    "text": [
        *(
            "ds",
            "ts",
            "params.name",
            "ds_nodash",
            "ts_nodash",
            "ts_nodash_with_tz",
            "yesterday_ds",
            "tomorrow_ds_nodash",
        ),
        *("dag.dag_id", "task.task_id", "'}}{{'", "'é\\n'", "<text>.upper()", "(<text> | lower)", "<text>[2:-1]"),
        *("<text>.replace('-', '/')", "(<text> ~ <any>)", "(<text> + <text>)", "(<any> | string)", "(<moment> | ds)"),
        *("(<moment> | ts)", "(<moment> | ts_nodash_with_tz)", "<moment>.isoformat()", "<moment>.strftime('<layout>')"),
        *("<moment>.format('YYYY-MM-DD HH:mm')", "<moment>.date().strftime('<layout>')", "macros.ds_add(ds, <int>)"),
        *("macros.ds_format(ds, '%Y-%m-%d', '<layout>')", "(<text> if <int> > 2 else <text>)", "(<any> | tojson)"),
        *("(<text> if params.on else <text>)", "<moment>.to_date_string()", "(params.cfg.a[1] | default('x'))"),
    ],
    "int": [
        *("1", "-7", "params.n", "30", "<moment>.hour", "<moment>.day", "<moment>.weekday()", "(-<int>)"),
        *("(<int> * 2 - <int>)", "(<int> // 2)", "(<int> % 5)", "<moment>.day_of_week", "<moment>.date().month"),
    ],
    "any": [
        *("params.cfg", "params.on", "params['cfg'].a[1]", "params.cfg.b", "<moment>.date()", "<moment>.int_timestamp"),
        *("<moment>", "<moment>", "<text>", "<text>", "<text>", "<text>", "<int>", "(<moment> - <moment>)"),
    ],
}
_WORDS = {
    "unit": ["days", "hours", "weeks", "minutes"],
    "period": ["day", "week", "month", "hour", "year"],
    "zone": ZONES,
    "layout": ["%Y/%m/%d %H", "%j %a %b", "%z", "%s", "%%%V"],
    "between": ["", "", " ", "\n", "a\r\n", "{ ", "}", "{# note #}", "{% raw %}{{ x }}{% endraw %}", "\n\n"],
}
DAG_FILE = """
import json, pendulum
from pathlib import Path
from airflow import DAG, macros
from airflow.operators.bash import BashOperator
from airflow.utils import timezone

try:
    from airflow.sdk.execution_time import macros
except ImportError:
    pass

given, rendered = json.loads(Path(__file__).with_suffix(".json").read_text()), {}
for number, zone in enumerate(given["zones"]):
    with DAG(f"templates_{number}", schedule="@daily", start_date=pendulum.datetime(2024, 1, 1, tz=zone),
             params=given["params"]) as dag:
        task = BashOperator(task_id="a", bash_command="true")
jinja = dag.get_template_env()
compiled = {text: jinja.from_string(text) for text in given["templates"]}
for date in given["dates"]:
    start = timezone.parse(date)
    context = {name: jinja.filters[name](start) for name in ("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz")}
    context.update(logical_date=start, data_interval_start=start, data_interval_end=start.add(hours=23))
    context.update(params=given["params"], macros=macros, task=task, dag={"dag_id": "DAG_ID"})
    if not macros.__name__.startswith("airflow.sdk"):
        context.update(execution_date=start, yesterday_ds=macros.ds_add(context["ds"], -1))
        context.update(tomorrow_ds_nodash=macros.ds_add(context["ds"], 1).replace("-", ""))
    for text, template in compiled.items():
        try:
            result = template.render(context)
        except Exception:
            result = None
        rendered.setdefault(text, []).append(result)
Path(__file__).with_suffix(".rendered").write_text(json.dumps(rendered))
"""


def _filled(form, chance, depth=0):
    while "<" in form:
        before, _, rest = form.partition("<")
        kind, _, after = rest.partition(">")
        choices = _WORDS.get(kind) or _FORMS[kind][: 3 if depth > 2 else None]
        form = before + _filled(chance.choice(choices), chance, depth + 1) + after
    return form


def templates(count, seed):
    chance = random.Random(seed)
    forms = ["<between>{{ <any> }}<between>", "{{ <text> }}<between>{{- <any> -}}<between>"]
    return sorted({_filled(chance.choice(forms), chance) for _ in range(count)})
