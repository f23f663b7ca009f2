"""The name of each task starts with the path that it must take."""

from datetime import UTC, datetime, time, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.python import PythonOperator, ShortCircuitOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.secret import Secret
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.providers.http.operators.http import HttpOperator
from airflow.sensors.date_time import DateTimeSensor
from airflow.sensors.filesystem import FileSensor
from airflow.sensors.time_delta import TimeDeltaSensor
from airflow.sensors.time_sensor import TimeSensor
from kubernetes.client import models as k8s


class TeamPod(KubernetesPodOperator):
    ui_color = "#fff"

    def __init__(self, team="data", **kwargs):
        super().__init__(image="job:1", labels={"team": team}, in_cluster=True, **kwargs)
        self.team = team


class LoudBash(BashOperator):
    def execute(self, context):
        print("starting")
        return super().execute(context)


def twice(n):
    return [n, n]


def echo(value=None, ds=None):
    return {"ds": ds, "value": value}


def collected():
    found = []
    for n in range(2):
        found.append({"n": twice(n)})
    return found


def pairs():
    found = []
    alias = found
    alias.append((1, 2))
    return found


def bash(name, command="true", **more):
    return BashOperator(task_id=name, bash_command=command, **more)


def python(name, function, **more):
    return PythonOperator(task_id=name, python_callable=function, **more)


with DAG("scripts", schedule=None, params={"n": 2, "step": "echo one && echo two"}):
    said = bash("native_read", "false; echo {{ params.n + 1 }} $A '{{ '{{' }}'", env={"A": "{{ ds }}"}, append_env=True)
    python("native_echo", echo, op_args=[[said.output, 1.0, None, {"a": "{{ params.step }}\n"}]])
    bash("native_skip", "exit 3", skip_on_exit_code=3)
    bash("native_no_skip", "exit 99", skip_on_exit_code=None)
    bash("native_cwd", '[ "$(pwd)" = /usr ]', cwd="/usr")
    python("native_collected", collected)
    FileSensor(task_id="native_file", filepath="/etc/passw*", timeout=20)
    FileSensor(task_id="native_no_file", filepath="/no/{{ ds }}", timeout=1, poke_interval=1, soft_fail=True)
    TimeDeltaSensor(task_id="native_delta", delta=timedelta(hours=1))
    DateTimeSensor(task_id="native_moment", target_time="{{ logical_date.add(hours=2) }}")

with DAG("arguments", schedule=None, params={"step": "echo one && echo two"}):
    bash("general_pasted", "({{ params.step }})")
    bash("general_variable", "echo {{ var.value.flags }}")
    bash("general_run_id", "echo {{ run_id }}")
    bash("general_statement", "{% if true %}true{% endif %}")
    bash("general_file", "scripts/step.sh")
    bash("general_whole_env", env={"A": "b"})
    bash("general_context", "echo $AIRFLOW_CTX_DAG_ID")
    bash("general_encoding", output_encoding="latin-1")
    bash("general_set_later").output_encoding = "latin-1"
    bash("general_patched").get_env = lambda context: {}
    LoudBash(task_id="general_overridden", bash_command="true")

    python("general_tuple", lambda: (1, 2))
    python("general_number_keys", lambda: {n: n for n in range(2)})
    python("general_date", lambda: datetime(2025, 1, 1, tzinfo=UTC))
    python("general_appended", pairs)
    python("general_tuple_given", echo, op_args=[(1, 2)])
    python("general_spare_argument", echo, op_kwargs={"other": 1})
    ShortCircuitOperator(task_id="native_boolean", python_callable=lambda: 1 > 2)
    ShortCircuitOperator(task_id="general_text_zero", python_callable=lambda: "0")
    task(task_id="native_mapped")(twice).expand(n=[1, 2])
    task(task_id="general_mapped_template")(twice).expand(n=["{{ ds }}"])

    HttpOperator(task_id="general_http", http_conn_id="api")
    TimeSensor(task_id="general_time", target_time=time(6))
    TimeDeltaSensor(task_id="general_soft", delta=timedelta(hours=1), soft_fail=True)
    DateTimeSensor(task_id="general_naive", target_time="2025-01-01 06:00")
    FileSensor(task_id="general_relative", filepath="data.csv")

    TriggerDagRunOperator(task_id="native_trigger", trigger_dag_id="scripts", conf={"n": 3, "other": "{{ ds }}"})
    for name, value in {"trigger_run_id": "a", "skip_when_already_exists": True, "conf": {"n": "3"}}.items():
        TriggerDagRunOperator(task_id=f"general_{name}", trigger_dag_id="scripts", **{name: value})
    TriggerDagRunOperator(task_id="general_elsewhere", trigger_dag_id="not_imported")

    DockerOperator(task_id="native_docker", image="job:1", command="run '{{ ds }} x' $(A)", mem_limit="1g")
    DockerOperator(task_id="general_private", image="job:1", private_environment={"A": "b"})
    DockerOperator(task_id="general_split", image="job:1", command="run {{ params.step }}")
    TeamPod(
        task_id="native_pod",
        cmds=["echo", "{{ ds }}"],
        env_vars=[k8s.V1EnvVar(name="A", value="{{ ds }}")],
        secrets=[Secret("env", "B", "logins", "b")],
        security_context=k8s.V1PodSecurityContext(run_as_user=0),
        container_resources=k8s.V1ResourceRequirements(limits={"memory": "1Gi"}),
    )
    for name, value in {
        "arguments": ["$(A)"],
        "env_vars": {"B": "$(A)"},
        "kubernetes_conn_id": "other",
        "config_file": "/kube",
        "startup_timeout_seconds": 600,
        "active_deadline_seconds": 60,
        "namespace": "other",
    }.items():
        TeamPod(task_id=f"general_{name}", **{name: value})
    TeamPod(task_id="general_changed_in_place").configmaps.append("settings")
