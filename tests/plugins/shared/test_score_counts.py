import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from ecgfed_plugins.shared.scores.score_counts import ScoreCounts

SCALES = st.sampled_from([1e-6, 1e-3, 1.0, 1e3, 1e6])
SITE = st.tuples(
    st.sampled_from([1, 30, 9000]),
    st.sampled_from([0, 1, 3, 200, 5000]),
    SCALES,
    st.sampled_from([0.0, 0.0, 25.0, -1e4]),
    st.booleans(),
)


def draw(rng, controls, cases, scale, offset=0.0, tied=False):
    is_case = np.arange(controls + cases) >= controls
    scores = rng.normal(size=len(is_case)) + 2 * is_case
    return offset + scale * (scores.round() if tied else scores), is_case


def agrees_with_scikit_learn(sites):
    counts = ScoreCounts.total(ScoreCounts.of(*site) for site in sites)
    scores, is_case = map(np.concatenate, zip(*sites, strict=True))
    assert counts.auroc() == pytest.approx(roc_auc_score(is_case, scores), abs=1e-3)
    assert counts.average_precision() == pytest.approx(average_precision_score(is_case, scores), abs=1e-3)
    false_rate, recall, thresholds = roc_curve(is_case, scores, drop_intermediate=False)
    steps = len(counts.scores) - np.searchsorted(counts.scores, thresholds)
    np.testing.assert_allclose(np.array(counts.roc())[:, steps], [false_rate, recall], atol=1e-3)
    controls, cases = np.sort(scores[~is_case]), np.sort(scores[is_case])
    for share in (0.5, 0.9, 0.99):
        # The same rule on the raw scores must pass and find the same rows.
        lowest = np.quantile(controls, share, method="weibull")
        threshold = counts.threshold_at_specificity(share)
        assert np.mean(cases > threshold) == pytest.approx(np.mean(cases > lowest), abs=2e-3)
        assert np.mean(controls <= threshold) >= np.mean(controls <= lowest) - 1e-3
        above = [np.sum(controls > threshold), np.sum(cases > threshold)]
        assert counts.above(threshold) == pytest.approx(above, rel=1e-3)
    assert counts.ranked().auroc() == pytest.approx(counts.auroc(), abs=1e-12)
    assert counts.ranked().average_precision() == pytest.approx(counts.average_precision(), abs=1e-12)


@given(st.integers(0, 999), SCALES, st.lists(SITE, max_size=3))
def test_sites_of_any_scale_offset_and_size_add_up_to_scikit_learns_figures(seed, scale, others):
    rng = np.random.default_rng(seed)
    agrees_with_scikit_learn([draw(rng, 20, 2, scale), *(draw(rng, *site) for site in others)])


@pytest.mark.parametrize("cases", [3, 150_000])
def test_many_rows_stay_exact_enough_and_small(cases):
    rng = np.random.default_rng(0)
    sites = [draw(rng, 150_000, cases, 1e3), draw(rng, 50, 5, 1e-6, offset=2500)]
    agrees_with_scikit_learn(sites)
    assert len(ScoreCounts.of(*sites[0]).scores) < 13_000


def test_a_threshold_gives_new_cases_the_sensitivity_asked():
    rng = np.random.default_rng(0)
    counted = (ScoreCounts.of(np.r_[rng.normal(size=40), 9], np.arange(41) < 40) for _ in range(400))
    thresholds = [counts.threshold_at_sensitivity(0.9) for counts in counted]
    assert np.mean(rng.normal(size=(5000, 1)) > thresholds) == pytest.approx(0.9, abs=0.01)
    tied = ScoreCounts.of([1, 1, 1, 5], [True, True, True, False])
    assert tied.above(tied.threshold_at_sensitivity(0.9)) == (1, 3)


def test_what_is_undefined_is_null_and_nan_is_refused():
    for counts in (ScoreCounts(), ScoreCounts.of([], []), ScoreCounts.of([1.0], [False])):
        undefined = [counts.auroc(), counts.roc(), counts.average_precision()]
        assert [*undefined, counts.threshold_at_sensitivity(0.9)] == [None] * 4
    assert (ScoreCounts.of([-np.inf], [False]) + ScoreCounts.of([np.inf], [True])).auroc() == 1
    with pytest.raises(ValueError, match="NaN"):
        ScoreCounts.of([np.nan], [True])


@pytest.mark.parametrize(
    "change", [{"scores": [2.0, 1.0]}, {"scores": [1.0, np.nan]}, {"cases": [1]}, {"controls": [-1, 1]}]
)
def test_misshapen_counts_are_refused(change):
    with pytest.raises(ValidationError):
        ScoreCounts(**{"scores": [1.0, 2.0], "controls": [1, 0], "cases": [0, 1]} | change)
