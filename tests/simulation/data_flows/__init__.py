"""Scenarios of pipelines that datasets and events start. Each brings its own model to check against."""

from functools import partial

from tests.simulation.data_flows.diamond import Diamond
from tests.simulation.data_flows.events import Events

DATA_FLOWS = {"lineage": partial(Diamond, is_long=False), "calendar": partial(Diamond, is_long=True), "events": Events}
