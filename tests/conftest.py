import decimal
import sys

import pygal
import pytest
from hypothesis import HealthCheck, settings

# pygal adds an import hook that lacks find_spec. Python copes with that, but pytest asks each hook in turn.
sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__module__ != pygal.__name__]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.local",
    "tests.support.stack",
    "tests.support.servers",
    "tests.support.scripted",
    "tests.support.browser",
    "tests.support.sql",
    "tests.support.code",
    "tests.support.store",
    "tests.support.s3",
]


@pytest.fixture(autouse=True)
def own_decimal_context():
    """Some tests import a user's project that changes the precision."""
    with decimal.localcontext():
        yield
