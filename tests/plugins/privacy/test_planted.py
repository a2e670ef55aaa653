from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.planted import KINDS, Audit, gaussian_bound, general_bound, local, noise_times, shared
from ecgfed_plugins.privacy.clipping import Clipper

AUDIT = Audit(epsilon=1.0, patients=3600, rounds=3, seed=0)
# A large epsilon needs fewer patients to be measured closely.
SHARP = replace(AUDIT, epsilon=8.0, patients=10_000)


@pytest.mark.parametrize("kind", KINDS)
def test_planted_patients_stay_hidden_until_the_noise_is_cut(kind):
    found = AUDIT.run(KINDS[kind])
    assert max(found.general, found.gaussian) < found.claimed <= 1
    with noise_times(0.1):
        found = AUDIT.run(KINDS[kind])
    assert min(found.general, found.gaussian) > found.claimed


def test_shared_noise_is_enough_against_one_curious_site_and_not_against_three():
    found = SHARP.run(shared)
    assert 0.7 * found.claimed < found.gaussian < found.claimed
    assert replace(SHARP, curious=3).run(shared).gaussian > found.claimed


def test_gradients_that_pass_unclipped_are_caught(monkeypatch):
    monkeypatch.setattr(Clipper, "_factors", lambda _, squares: (torch.ones_like(squares[0]), True))
    assert AUDIT.run(local).general > 1


def test_the_bounds_come_close_to_known_epsilons_from_below():
    rng = np.random.default_rng(0)
    trains = rng.random(100_000) < 0.5
    # Randomised response with epsilon 2, and the Gaussian mechanism, whose noise of 1 gives 4.377.
    answers = trains ^ (rng.random(len(trains)) < 1 / (1 + np.exp(2)))
    assert 1.8 < general_bound(answers + rng.random(len(trains)) / 2, trains, 1e-9) < 2
    assert 4.1 < gaussian_bound(trains + rng.normal(size=len(trains)), trains, 1e-5) < 4.377
    assert (
        general_bound(blind := rng.random(len(trains)), trains, 1e-5)
        == gaussian_bound(blind, trains, 1e-5)
        == 0
    )
