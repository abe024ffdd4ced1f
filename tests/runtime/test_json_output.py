import math

from edgernn.cli.json_output import format_json


def test_non_finite_numbers_become_null():
    value = {"NaN": [1.5, math.nan, (math.inf,)], "low": -math.inf}
    assert format_json(value) == '{"NaN": [1.5, null, [null]], "low": null}'
