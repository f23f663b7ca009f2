"""What must hold in every history, judged by what really ran. The numbers are those of docs/faults.md."""

from dagwright.api import names
from tests.simulation.invariants.attempts import Attempts
from tests.simulation.invariants.backfills import Backfills
from tests.simulation.invariants.callbacks import Callbacks
from tests.simulation.invariants.children import Children
from tests.simulation.invariants.definitions import Definitions
from tests.simulation.invariants.inputs import Inputs
from tests.simulation.invariants.runs import Runs
from tests.simulation.invariants.teardowns import Teardowns
from tests.simulation.record import path_of_child


class Invariants:
    """Tells every check of each thing that happens."""

    def __init__(self, world, instead=()):
        self._world = world
        kinds = Attempts, Runs, Definitions, Inputs, Teardowns, Children, Callbacks, Backfills
        self._checks = [kind(world) for kind in instead or kinds]
        world.server.watchers.append(self._changed)

    def tell(self, event, *args):
        for check in self._checks:
            getattr(check, event)(*args)

    def _changed(self, plural, old, new):
        self.tell("changed", plural, old, new)
        if plural == "pipelineruns" and old and new and old["status"] != new["status"]:
            self.tell("status_changed", old, new)
        elif plural == "pipelineruns" and not old and self._is_new_child(new):
            self.tell("work_starts", self._world.record.launch(new, path_of_child(new), new["spec"].get("params", {})))

    def _is_new_child(self, run):
        return names.PARENT in run["metadata"].get("annotations", {}) and not self._world.restoring

    def outstanding(self):
        return [complaint for check in self._checks for complaint in check.outstanding()]
