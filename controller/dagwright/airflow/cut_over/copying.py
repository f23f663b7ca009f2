"""Writes Airflow's settings to a folder, and its secrets to the cluster or to a private file."""

import os
import tempfile
from pathlib import Path

from dagwright.airflow.cut_over.asking import Airflow
from dagwright.airflow.cut_over.project_names import names_in_project
from dagwright.airflow.cut_over.report import Report
from dagwright.airflow.cut_over.settings import FIELD_MANAGER, Choices, manifests_of
from dagwright.api.fields import Json
from dagwright.authoring.writing import to_yaml
from dagwright.kube.client import SECRETS
from dagwright.remote.session import Refusal, Session
from dagwright.runner.airflow.names import VARIABLES

FILE = "airflow-settings.yaml"


def check_secrets_file(file: Path, folder: Path) -> None:
    """Raises Refusal if the file could be committed by mistake."""
    above = file.resolve().parents
    if folder.resolve() in above or any((each / ".git").exists() for each in above):
        raise Refusal(f"{file} is in the folder of --out or in a Git checkout; keep the secrets somewhere else")


def _write(file: Path, manifests: list[Json], mode: int) -> None:
    """The file is private while it is written, and gets its name only once it is whole."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as draft:
            draft.write("---\n".join(map(to_yaml, manifests)))
        os.chmod(draft.name, mode)
        os.replace(draft.name, file)
    except OSError as error:
        raise Refusal(f"{file} cannot be written: {error.strerror}") from None


async def copy_settings(
    session: Session,
    airflow: Airflow,
    choices: Choices,
    folder: Path,
    secrets_file: Path | None,
    report: Report,
    *,
    is_dry_run: bool,
) -> None:
    client, namespace = session.client, session.namespace
    existing = {each["metadata"]["name"]: each async for each in client.list(SECRETS, namespace)}
    plain, settings = await session.config_map(VARIABLES), await airflow.ask("settings")
    settings |= names_in_project(await airflow.ask("folders"), settings["environment"].get("PYTHONPATH", ""))
    report.remarks.add("These files cannot be read. Name with --env what they need:", *settings["unread"])
    manifests = manifests_of(settings, choices, existing, plain, report, is_applied=not secrets_file)
    report.done.add(
        "All but the Secrets go to this file. Apply it with kubectl apply --server-side:", str(folder / FILE)
    )
    report.done.add("The Secrets go to:", str(secrets_file or f"the namespace {namespace}"))
    if is_dry_run:
        return
    _write(folder / FILE, manifests.for_git, 0o644)
    if secrets_file:
        _write(secrets_file, manifests.secrets, 0o600)
        return
    for secret in manifests.secrets:
        path, headers = (
            SECRETS.path(namespace, secret["metadata"]["name"]),
            {"Content-Type": "application/apply-patch+yaml"},
        )
        await client.call("PATCH", path, secret, headers, fieldManager=FIELD_MANAGER, force="true")
