"""A parameter that a person types gets that value, or a message."""

import json

import pytest

from dagwright.api.params import Param
from dagwright.api.problems import Invalid
from dagwright.engine.definition.params import typed_params


@pytest.mark.parametrize(
    ("typed", "value"),
    [(".5", 0.5), ("007", 7), (" +5 ", 5), ("-1e3", -1000.0), ("1,000", "1,000"), (str(2**63 - 1), 2**63 - 1)],
)
def test_a_number_is_what_was_typed(typed, value):
    assert json.dumps(typed_params({"n": Param(default=1)}, {"n": typed})) == json.dumps({"n": value})


@pytest.mark.parametrize("typed", ["12345678901234567890", "0.12345678901234567890", "1e999", "[1e-999]"])
def test_a_number_that_would_change_is_refused(typed):
    with pytest.raises(Invalid, match="rounds a number"):
        typed_params({"n": Param(default=1)}, {"n": typed})
