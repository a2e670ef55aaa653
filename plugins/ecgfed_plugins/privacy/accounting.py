"""Epsilon of steps of the Poisson-sampled Gaussian mechanism, for adding or removing one unit.

Full batches have a closed form (Balle and Wang, 2018). Sampled ones go through their privacy loss.
"""

from collections.abc import Callable
from functools import lru_cache
from math import exp, expm1, log, log1p, sqrt

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtri

from ecgfed_plugins.privacy.privacy_loss import sampled_epsilon

LEAST_NOISE = 0.1
PRECISION = 1e-4
# Covers the rounding in the closed form and its root.
MARGIN = 1e-9


@lru_cache(maxsize=4096)
def epsilon_of(noise: float, rate: float, steps: int, delta: float) -> float:
    """Never below the true epsilon. It is exact at rate 1, and as a rule within 0.3% otherwise."""
    if not steps:
        return 0.0
    if rate < 1:
        return sampled_epsilon(noise, rate, steps, delta)
    return _gaussian_epsilon(sqrt(steps) / noise, delta)


def noise_for(epsilon: float, rate: float, steps: int, delta: float) -> float:
    """The least noise multiplier, to 0.02%, with which `steps` spend no more than `epsilon`."""
    # The central limit of many sampled steps (Bu et al., 2020) is a close first guess.
    mu = 1 / _least_noise(lambda noise: _gaussian_epsilon(1 / noise, delta), epsilon, 1.0, 1e-3)
    guess = 1 / sqrt(log1p((mu / rate) ** 2 / max(steps, 1)))
    return _least_noise(lambda noise: epsilon_of(noise, rate, steps, delta), epsilon, guess, LEAST_NOISE)


def _least_noise(spent: Callable[[float], float], epsilon: float, guess: float, least: float) -> float:
    def excess(log_noise: float) -> float:
        return log(spent(exp(log_noise)) / epsilon + 1e-12)

    low = high = log(max(guess, least))
    stride = 0.05
    while excess(high) > 0:
        low, high, stride = high, high + stride, 2 * stride
    while excess(low) <= 0:
        if low <= log(least):
            return least
        low, high, stride = max(low - stride, log(least)), low, 2 * stride
    noise = exp(brentq(excess, low, high, xtol=PRECISION / 2) + PRECISION)
    while spent(noise) > epsilon:
        noise *= 1 + PRECISION
    return noise


def _gaussian_epsilon(mu: float, delta: float) -> float:
    """Of telling two unit normal distributions apart whose means differ by `mu`."""

    def excess(epsilon: float) -> float:
        first, second = log_ndtr(mu / 2 - epsilon / mu), epsilon + log_ndtr(-mu / 2 - epsilon / mu)
        return float(first + log(-expm1(second - first)) - log(delta))

    if excess(0) <= 0:
        return 0.0
    return float(brentq(excess, 0, mu * (mu / 2 + 1 - ndtri(delta)), xtol=1e-15)) * (1 + MARGIN)
