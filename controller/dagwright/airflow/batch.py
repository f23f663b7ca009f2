"""Holds what the DAGs of one import must know about each other."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from dagwright.airflow.params import declared_params
from dagwright.airflow.project import Project
from dagwright.airflow.rights import USUAL_ACCOUNTS, Accounts
from dagwright.airflow.secrets import Secrets, is_sensitive
from dagwright.airflow.source import Source
from dagwright.api.fields import Json
from dagwright.runner.airflow.names import CONF as CONF
from dagwright.runner.airflow.names import object_name as object_name
from dagwright.runner.airflow.names import unique_name

_FROM_OTHER_RUNS = r"include_prior_dates|xcom_pull\([^()]*\brun_id *="


@dataclass(frozen=True)
class Options:
    image: str | None = None
    # This is `spec.code.git`, if tasks are to fetch the project.
    git: Json | None = None
    accounts: Accounts = USUAL_ACCOUNTS
    # DAGs whose ids match one of these patterns have been cut over, so their Pipelines are not paused.
    moved: Sequence[str] = ()

    def has_moved(self, dag: str) -> bool:
        return any(fnmatchcase(dag, pattern) for pattern in self.moved)


def _pulled_dags(source: Source, dags: set[str]) -> set[str] | None:
    """Returns the other DAGs whose XComs this one pulls, or None if it pulls from one that it does not name."""
    if not any(re.search(r"\bdag_id *=(?! *(dag|ti|self)\.dag_id\b)", call) for call in source.pulls):
        return set()
    calls = " ".join(source.pulls)
    named = {dag for dag in dags if re.search(rf"""["']{re.escape(dag)}\\?["']""", calls)}
    is_computed = re.search(r"""\bdag_id *=(?! *(\\?["']|(dag|ti|self)\.dag_id\b))""", calls)
    return None if is_computed else named - {source.dag["id"]}


class Batch:
    def __init__(self, sources: Sequence[Source], options: Options, default_image: str) -> None:
        self.options, self.image, self.default_image = options, options.image, default_image
        self.secrets, self.project = Secrets(), Project()
        self._name_counts = Counter(object_name(source.dag["id"]) for source in sources)
        self.params_of = {source.dag["id"]: declared_params(source)[0] for source in sources}
        # These DAGs keep their XComs for other runs.
        self.keepers = {source.dag["id"] for source in sources if source.mentions(_FROM_OTHER_RUNS)}
        self.pulled_by = {source.dag["id"]: _pulled_dags(source, set(self.params_of)) for source in sources}
        self.keepers.update(*(self.params_of if dags is None else dags for dags in self.pulled_by.values()))
        self.sub_dags = {
            f"{source.dag['id']}.{name}"
            for source in sources
            for name, task in source.tasks.items()
            if "SubDagOperator" in task["bases"]
        }
        triggers = (task["fields"] for source in sources for task in source.dag["tasks"])
        self.given_conf = {
            str(each["trigger_dag_id"]) for each in triggers if "trigger_dag_id" in each and each.get("conf")
        }
        for source in sources:
            self.secrets.add(source.read["passwords"])
            self.secrets.add(
                variable.get("value") for name, variable in source.read["variables"].items() if is_sensitive(name)
            )

    def name_of(self, dag: str) -> str:
        """Returns a DAG's Pipeline name. If several ids would share a name, only an id spelt that way keeps it."""
        plain = object_name(dag)
        is_shared = self._name_counts[plain] > (dag in self.params_of) and plain != dag
        return unique_name(dag) if is_shared else plain
