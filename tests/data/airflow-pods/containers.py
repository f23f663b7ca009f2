"""Tasks that start a container or a pod of their own."""

import os
from datetime import UTC, datetime, timedelta

from airflow import DAG
from airflow.decorators import task
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.docker.operators.docker import DockerOperator

DAY, BUSYBOX = datetime(2025, 1, 1, tzinfo=UTC), "localhost/busybox:1"


class Container(DockerOperator):
    def __init__(self, script, image=BUSYBOX, **kwargs):
        super().__init__(image=image, command=["sh", "-c", script], **kwargs)

    def execute(self, context):
        self.log.info("A class that has its own execute is never a native task")
        return super().execute(context)


class Dies(Container):
    """Its first try ends with no chance to remove its container."""

    def execute(self, context):
        if context["ti"].try_number == 1:
            self.command[-1], self.cli.attach = "sleep 600", lambda **_: map(os._exit, [1])
        return super().execute(context)


class Pod(KubernetesPodOperator):
    def __init__(self, script, **kwargs):
        super().__init__(image=BUSYBOX, image_pull_policy="IfNotPresent", cmds=["sh", "-c", script], **kwargs)

    def execute(self, context):
        self.log.info("A class that has its own execute is never a native task")
        return super().execute(context)


with DAG("docker", start_date=DAY, schedule=None):

    @task
    def settings():
        return {"REGION": "north", "SIZE": 3}

    Container(
        task_id="from_xcom",
        script='echo one; sleep 2; echo two; printf %s "$REGION $SIZE $DB_LOGIN $(ls -d $AIRFLOW_TMP_DIR) $(id -u)"',
        environment=settings(),
        private_environment={"DB_LOGIN": "etl"},
        docker_conn_id="registry",
        user=1234,
        tty=True,
        mem_limit="64m",
        xcom_all=True,
    )
    Container(task_id="skips", script="exit 3", skip_on_exit_code=3)
    Dies(task_id="dies", script="true", retries=1, retry_delay=timedelta(0))
    Container(task_id="fails", script="exit 4")
    Container(task_id="overdue", script="sleep 600", execution_timeout=timedelta(seconds=8))

with DAG("long", start_date=DAY, schedule=None):
    Container(task_id="job", script="sleep 600", environment={"DB_LOGIN": "etl"}, docker_conn_id="registry")

with DAG("pods", start_date=DAY, schedule=None):
    Pod(task_id="pushes", script="""echo '["{{ ds }}"]' > /airflow/xcom/return.json""", do_xcom_push=True)
    Pod(task_id="defers", script="sleep 20; echo slept", deferrable=True, in_cluster=True)
