from types import SimpleNamespace

import pytest

from ecgfed_plugins.commands.explain.cases import Case, balanced


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("a0 a0 b0 a1 a1 c1", "a0 b0 a1 c1"),
        ("a0 a0 a0 b0 a1", "a0 b0 a0 a1"),
        ("a1 a1 a1 a1 a0", "a0 a1 a1 a1"),
        ("a1", "a1"),
    ],
)
def test_examples_balance_right_and_wrong_and_vary_the_record(calls, expected):
    cases = [Case(SimpleNamespace(record=record), 0, int(called), 0) for record, called in calls.split()]
    assert [f"{case.answer.record}{case.called}" for case in balanced(cases, 4)] == expected.split()
