import warnings

import numpy as np
import pytest
from opacus.accountants import PRVAccountant, RDPAccountant
from scipy import integrate, stats

from ecgfed_plugins.privacy import privacy_loss
from ecgfed_plugins.privacy.accounting import LEAST_NOISE, epsilon_of, noise_for


def delta_of_one_step(noise, rate, epsilon):
    """The definition itself: the most by which one density exceeds exp(epsilon) times the other."""
    z = np.linspace(-13 * noise, 13 * noise + 1, 400_001)
    absent = stats.norm.pdf(z, 0, noise)
    present = (1 - rate) * absent + rate * stats.norm.pdf(z, 1, noise)
    pairs = (present, absent), (absent, present)
    return max(integrate.trapezoid((one - np.exp(epsilon) * other).clip(0), z) for one, other in pairs)


def opacus_epsilon(accountant, noise, rate, steps, delta, **options):
    accountant.history = [(noise, rate, steps)]
    with warnings.catch_warnings(action="ignore"):
        return accountant.get_epsilon(delta, **options)


@pytest.mark.parametrize("delta", [1e-2, 1e-5, 1e-16])
@pytest.mark.parametrize(("noise", "steps"), [(0.5, 1), (30, 60), (2000, 10**6)])
def test_full_batches_are_exact(noise, steps, delta):
    epsilon = epsilon_of(noise, 1.0, steps, delta)
    assert delta_of_one_step(noise / steps**0.5, 1.0, epsilon) == pytest.approx(delta, rel=1e-5, abs=0)


@pytest.mark.parametrize("delta", [1e-5, 1e-16])
@pytest.mark.parametrize(("noise", "rate"), [(0.3, 0.5), (1, 0.01), (5, 0.1), (0.5, 0.001)])
def test_one_sampled_step_is_covered_and_no_more(noise, rate, delta):
    epsilon = epsilon_of(noise, rate, 1, delta)
    assert delta_of_one_step(noise, rate, epsilon) <= delta * (1 + 1e-6)
    assert delta_of_one_step(noise, rate, 0.995 * epsilon) > delta


@pytest.mark.parametrize("delta", [0.01, 1e-5, 1e-17])
@pytest.mark.parametrize(("noise", "steps"), [(0.2, 30), (3, 7), (100, 5000), (500, 10**6)])
def test_sampling_nearly_everyone_adds_up_to_the_closed_form(noise, steps, delta):
    exact = epsilon_of(noise, 1.0, steps, delta)
    assert exact <= epsilon_of(noise, 1 - 1e-9, steps, delta) <= 1.003 * exact


@pytest.mark.parametrize(
    ("epsilon", "rate", "steps"), [(0.5, 0.03, 2000), (1, 0.002, 1000), (8, 0.2, 50), (50, 0.01, 9)]
)
def test_equals_the_estimate_of_opacus(epsilon, rate, steps):
    noise, error = noise_for(epsilon, rate, steps, 1e-5), 0.03 * epsilon
    # Opacus adds the error that it allows to its estimate, which is much closer.
    upper = opacus_epsilon(PRVAccountant(), noise, rate, steps, 1e-5, eps_error=error)
    assert 0.9995 * (upper - error) <= epsilon_of(noise, rate, steps, 1e-5) <= 1.003 * (upper - error)


# By dp-accounting 0.7's PLDAccountant, with value_discretization_interval = 1e-5.
@pytest.mark.parametrize(
    ("noise", "rate", "steps", "delta", "known"),
    [
        (1.1, 0.004, 15000, 1e-05, 2.29537),
        (0.7, 0.001, 3000, 1e-08, 2.1882),
        (0.6, 0.0001, 100000, 1e-05, 0.6085),
        (0.4651, 1e-05, 10**6, 1e-05, 0.99752),
        (20, 0.01, 10**6, 1e-06, 2.256),
    ],
)
def test_equals_the_answers_of_google(noise, rate, steps, delta, known):
    assert 0.9995 * known <= epsilon_of(noise, rate, steps, delta) <= 1.005 * known


@pytest.mark.parametrize(
    ("epsilon", "rate", "steps", "delta"),
    [
        (0.05, 1.0, 10**6, 1e-16),
        (0.05, 0.5, 10**6, 1e-12),
        (0.05, 0.3, 1, 0.1),
        (1, 1.0, 60, 1e-5),
        (1, 1e-5, 10**6, 1e-5),
        (1000, 0.5, 10**6, 0.1),
    ],
)
def test_the_noise_is_the_least_that_fits(epsilon, rate, steps, delta):
    noise = noise_for(epsilon, rate, steps, delta)
    assert epsilon_of(noise, rate, steps, delta) <= epsilon < epsilon_of(noise / 1.0002, rate, steps, delta)


def test_noise_has_a_floor_and_no_steps_cost_nothing():
    assert noise_for(1000, 0.01, 9, 1e-5) == LEAST_NOISE and epsilon_of(1.0, 0.1, 0, 1e-5) == 0


@pytest.mark.parametrize(
    ("noise", "rate", "first", "delta"),
    [(2, 0.1, 1, 1e-5), (0.7, 0.002, 3000, 1e-9), (300, 0.3, 10**6, 1e-5), (0.92, 3e-5, 213162, 4e-14)],
)
def test_every_step_costs_more(noise, rate, first, delta):
    assert np.diff([epsilon_of(noise, rate, steps, delta) for steps in range(first, first + 8)]).min() > 0


def test_a_sum_too_wide_for_the_grid_gets_the_renyi_bound(monkeypatch):
    run = 2.0, 0.05, 1000, 1e-5
    monkeypatch.setattr(privacy_loss, "MOST_POINTS", 0)
    assert privacy_loss.sampled_epsilon(*run) == pytest.approx(
        opacus_epsilon(RDPAccountant(), *run), rel=0.02
    )
