from dataclasses import astuple
from types import SimpleNamespace

from agentfuel import Usage


def test_the_fields_start_at_zero_in_their_public_order():
    assert list(vars(Usage()).items()) == [
        ("input_tokens", 0),
        ("output_tokens", 0),
        ("total_cost_usd", 0.0),
        ("model_calls", 0),
        ("cache_read_tokens", 0),
        ("cache_write_tokens", 0),
        ("reasoning_tokens", 0),
        ("unpriced_calls", 0),
    ]


def test_adding_changes_the_total_in_place_and_not_the_other():
    total, other = Usage(1, 2, 0.5, 4, 5, 6, 7, 8), Usage(10, 20, 0.25, 40, 50, 60, 70, 80)
    assert total.add(other) is None
    assert astuple(total) == (11, 22, 0.75, 44, 55, 66, 77, 88)
    assert astuple(other) == (10, 20, 0.25, 40, 50, 60, 70, 80)


def test_another_tally_needs_only_the_first_four_fields():
    total = Usage(cache_read_tokens=5)
    total.add(SimpleNamespace(input_tokens=10, output_tokens=2, total_cost_usd=0.5, model_calls=1))
    assert total == Usage(10, 2, 0.5, 1, 5)
