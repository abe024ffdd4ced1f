from edgernn.cli.results import _numbers


def test_large_values_keep_their_units():
    assert _numbers([1700000006.2, -1234567.0, 3564.637]) == "1700000006 -1234567 3564.64"
