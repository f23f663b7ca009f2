"""Lets KubernetesPodOperator start its pod from within the task's pod."""

from __future__ import annotations

import os
import sys
from typing import Any

from dagwright.runner.airflow.classes import airflow_class
from dagwright.runner.airflow.namespace import namespace
from dagwright.runner.airflow.pod_security import create_within_policy
from dagwright.runner.protocol import Fail

# In Cloud Composer, this file leads to the cluster that Airflow itself runs in.
_COMPOSER_CONFIG = "/home/airflow/composer_kube_config"
# These reach a cluster of their own, through their cloud's connection.
_ELSEWHERE = ("GKEStartPodOperator", "GKEStartJobOperator", "EksPodOperator")


def _heed_pod_security() -> None:
    api = sys.modules["kubernetes.client"].CoreV1Api
    create = api.create_namespaced_pod

    def create_pod(client: Any, namespace: str, body: Any, **options: Any) -> Any:
        pod = client.api_client.sanitize_for_serialization(body)
        return create_within_policy(lambda each: create(client, namespace=namespace, body=each, **options), pod)

    api.create_namespaced_pod = create_pod


def adapt(task: Any, _ti: Any) -> None:
    if not airflow_class(task, "KubernetesPodOperator") or any(airflow_class(task, name) for name in _ELSEWHERE):
        return
    if namespace().is_local:
        raise Fail("this task starts a pod, so it needs a cluster; stand in for it with --mock")
    if task.config_file and not os.path.exists(task.config_file):
        if task.config_file != _COMPOSER_CONFIG:
            raise Fail(f"config_file: the pod has no {task.config_file}; mount it, or drop it to use this cluster")
        task.config_file = None
    _heed_pod_security()
