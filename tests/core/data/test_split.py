from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.config import Split
from ecgfed_core.data.split import deal_sites, split_rows
from ecgfed_core.testing.samples import sample_cohort


@given(st.lists(st.integers(0, 12), min_size=1), st.floats(0, 0.45), st.floats(0, 0.45))
def test_a_site_keeps_units_whole_and_always_trains(units, validation, test):
    units, rows = np.array(units), np.arange(len(units))
    holding = split_rows(
        rows, units, units % 2, Split(validation=validation, test=test), np.random.default_rng(0)
    )
    parts = list(vars(holding).values())
    assert sorted(np.concatenate(parts)) == list(rows) and len(holding.train)
    assert all(set(units[one]).isdisjoint(units[other]) for one, other in combinations(parts, 2))


def test_by_beat_each_site_splits_70_10_20(tmp_path):
    cohort = sample_cohort(tmp_path, patients=100)
    for holding in deal_sites(cohort, load_config({"split": {"by": "beat"}})).values():
        sizes = np.array([len(rows) for rows in vars(holding).values()])
        np.testing.assert_allclose(sizes / sizes.sum(), [0.7, 0.1, 0.2], atol=0.005)
        assert set(cohort.patients[holding.train]) & set(cohort.patients[holding.test])


@pytest.mark.parametrize(
    ("patients", "message"), [(4, "only 4 patient"), (5, "No site has a patient to spare")]
)
def test_too_few_patients_are_refused(tmp_path, patients, message):
    with pytest.raises(EcgfedError, match=message):
        deal_sites(sample_cohort(tmp_path, patients), load_config({}))
