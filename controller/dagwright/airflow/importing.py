"""Runs a whole import: it reads the described DAGs, translates them and builds the report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dagwright.airflow.assets import hide_computed_names
from dagwright.airflow.batch import Batch, Options
from dagwright.airflow.loading import Layout
from dagwright.airflow.project import Project, gathered
from dagwright.airflow.report import Notes, Report
from dagwright.airflow.rights import rights_for, secret_readers
from dagwright.airflow.source import Source
from dagwright.airflow.translation import translate
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, listing
from dagwright.runner.airflow.names import OLD_AIRFLOW, SOURCE_SECRETS, object_name, xcoms_name

# Hooks fall back on these, also those that a task imports only when it runs.
_USUAL_CONNECTIONS = ("aws_default", "fs_default", "google_cloud_default", "kubernetes_default", "smtp_default")


@dataclass(frozen=True)
class Import:
    manifests: list[Json]
    report: Report
    # This is the file of each DAG that was translated.
    files: dict[str, Path]
    # These are the secrets that were taken out of the source, by their keys.
    taken: dict[str, str]

    @property
    def secret(self) -> Json:
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SOURCE_SECRETS}, "stringData": self.taken}


def _rights(batch: Batch, every: list[Notes]) -> list[Json]:
    accounts, starts_pods = batch.options.accounts, any(notes.starts_pods for notes in every)
    starts_runs = any(notes.starts_runs for notes in every)
    connections = {*_USUAL_CONNECTIONS, OLD_AIRFLOW, *(each for notes in every for each in notes.connections)}
    return [
        *rights_for(accounts, map(xcoms_name, batch.keepers), starts_runs=starts_runs, starts_pods=starts_pods),
        *secret_readers(map(object_name, connections), accounts),
    ]


def _left_out(project: Project, layout: Layout) -> Iterator[str]:
    paths = defaultdict(list)
    for path, why in project.left_out.items():
        paths[why].append(layout.name_of(path))
    return (f"Tasks do not get what {why}: {listing(each, 8)}" for why, each in paths.items())


def import_dags(records: Iterable[Json], layout: Layout, options: Options) -> Import:
    """Raises CannotShip."""
    report, pipelines, sources, usual_image = Report(), list[Json](), dict[str, Source](), ""
    for record in records:
        if "version" in record:
            usual_image = f"apache/airflow:{record['version']}-python{record['python']}"
        elif "error" in record:
            report.failures.append(f"{record['file']} did not load: {record['error']}")
        elif record["dag"]["id"] not in sources:
            source = sources[record["dag"]["id"]] = Source(record["dag"], Path(record["file"]), record["read"], layout)
            _ = source.read_by_others, source.variables  # Cached while Airflow loads the next.
    hide_computed_names(list(sources.values()))
    batch = Batch(list(sources.values()), options, usual_image)
    if options.git:
        # The image has the packages, so no lock is installed.
        batch.project = Project(code={"git": options.git, "lockFile": ""})
    elif sources:
        batch.project = gathered(list(sources.values()), layout, batch.secrets)
    for dag, source in sorted(sources.items()):
        try:
            manifest, notes = translate(source, batch)
        except Exception as error:  # No DAG may keep the others from being imported.
            report.failures.append(f"DAG {dag}, all of it: {error if isinstance(error, Invalid) else repr(error)}")
            continue
        pipelines.append(manifest)
        report.dags[dag] = manifest["metadata"]["name"], len(source.tasks), notes
    files, used = (
        {dag: sources[dag].file for dag in report.dags},
        {t for each in pipelines for t in each["spec"].get("templates", ())},
    )
    if not options.image and "image" in used:
        report.remarks.append(
            f"Some tasks need your packages, and got the image {usual_image}; name yours with --image"
        )
    if "airflow" not in used:
        return Import(pipelines, report, files, {})
    report.remarks += _left_out(batch.project, layout)
    for key, place in batch.secrets.taken.values():
        report.shared.needs[f"Secret {SOURCE_SECRETS}, which --secrets FILE writes"].add(f"{key} ({place})")
    shared = [*batch.project.config_maps, *_rights(batch, [notes for *_, notes in report.dags.values()])]
    return Import([*shared, *pipelines], report, files, {key: value for value, (key, _) in batch.secrets.taken.items()})
