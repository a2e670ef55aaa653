import pytest

from ecgfed_plugins.commands.explain.cases import Case, examples_of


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
    cases = [Case(record, [], 0, 0, int(called), 1, []) for record, called in calls.split()]
    other_class = Case("z", [], 0, 1, 0, 1, [])
    assert [f"{c.record}{c.called}" for c in examples_of([other_class, *cases], 0, 4)] == expected.split()
