"""Holds what the DAGs of one import must know about each other."""

from collections import Counter
from collections.abc import Sequence

from dagwright.airflow.params import declared_params
from dagwright.airflow.secrets import Secrets, is_sensitive
from dagwright.airflow.source import Source
from dagwright.api import names

# This parameter holds what `dag_run.conf` would hold beyond the DAG's params.
CONF = "conf"
_LONGEST_NAME = 63


def object_name(name: str) -> str:
    plain = names.slug(name, 250)
    fits = len(plain) <= _LONGEST_NAME and name.isascii()
    return plain if fits else f"{plain[: _LONGEST_NAME - 7].strip('-')}-{names.digest(name, length=6)}"


class Batch:
    def __init__(self, sources: Sequence[Source], image: str | None, default_image: str) -> None:
        self.image, self.default_image, self.secrets = image, default_image, Secrets()
        self._name_counts = Counter(object_name(source.dag["id"]) for source in sources)
        self.params_of = {source.dag["id"]: declared_params(source.dag)[0] for source in sources}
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
        return f"{plain[: _LONGEST_NAME - 7].strip('-')}-{names.digest(dag, length=6)}" if is_shared else plain
