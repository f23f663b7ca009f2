"""Runs a whole import: it reads the described DAGs, translates them and builds the report."""

from collections.abc import Iterable
from pathlib import Path

from dagwright.airflow.batch import Batch
from dagwright.airflow.loading import Layout
from dagwright.airflow.report import Report
from dagwright.airflow.source import Source
from dagwright.airflow.translation import translate
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid


def import_dags(records: Iterable[Json], layout: Layout, image: str | None) -> tuple[list[Json], Report]:
    report, manifests, sources, usual_image = Report(), [], dict[str, Source](), ""
    for record in records:
        if "version" in record:
            usual_image = f"apache/airflow:{record['version']}-python{record['python']}"
        elif "error" in record:
            report.failures.append(f"{record['file']} did not load: {record['error']}")
        elif record["dag"]["id"] not in sources:
            source = sources[record["dag"]["id"]] = Source(record["dag"], Path(record["file"]), record["read"], layout)
            _ = source.read_by_others, source.variables, source.files  # Cached while Airflow loads the next.
    batch = Batch(list(sources.values()), image, usual_image)
    for dag, source in sorted(sources.items()):
        try:
            manifest, notes = translate(source, batch)
        except Invalid as invalid:
            report.failures.append(f"DAG {dag}, all of it: {invalid}")
            continue
        manifests.append(manifest)
        report.dags[dag] = manifest["metadata"]["name"], len(source.tasks), notes
    if not image and any("templates" in manifest["spec"] for manifest in manifests):
        report.remarks.append(
            f"Some tasks need your packages, and got the image {usual_image}; name your own with --image."
        )
    return manifests, report
