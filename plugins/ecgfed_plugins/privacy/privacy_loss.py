"""The privacy loss distribution of Poisson-sampled Gaussian steps. Every approximation errs upwards.

One step's loss is put on a grid (Doroshenko et al., 2022), and steps add up by FFT (Koskela et al., 2020).
The grid does not depend on the number of steps, so epsilon grows with them.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, exp, expm1, floor, log, log1p, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtr, ndtri

Doubles = NDArray[np.float64]

# Of delta: the chance, in each step, of noise so large that it is taken to give everything away.
TAIL_SHARE = 1e-12
# The grid's points in one standard deviation of a step's loss. It overstates the variance by 1/6 of a gap².
RESOLUTION = 10
WIDEST_GAP = 0.05
MOST_STEP_POINTS, MOST_POINTS = 2**15, 2**21
# The probability that may lie outside the FFT's window, and that rounding may move for each step.
OUTSIDE, ROUNDING = 1e-12, 1e-13
# The exponents at which a loss's moments are taken. Each is a Rényi order less one.
TILTS = 2.0 ** np.arange(-10, 20, 0.5)


def sampled_epsilon(noise: float, rate: float, steps: int, delta: float) -> float:
    tail = TAIL_SHARE * delta
    epsilon, delta = 0.0, delta - steps * tail
    for loss in _one_step(noise, rate, tail):
        epsilon = loss.epsilon(steps, delta, epsilon)
    return epsilon


@dataclass(frozen=True)
class Loss:
    """One step's loss takes the evenly spaced `values` with probabilities exp(`log_masses`)."""

    values: Doubles
    log_masses: Doubles
    gap: float
    # At each of `TILTS`, the logarithm of the mean of exp(tilt * loss).
    log_moments: Doubles

    def epsilon(self, steps: int, delta: float, least: float) -> float:
        """Or `least` if that is more. Rényi's bound (Balle et al., 2020) serves where the FFT cannot."""
        moments = steps * self.log_moments
        bounds = (moments - log(delta) - np.log1p(TILTS)) / TILTS - np.log1p(1 / TILTS)
        if (renyi := float(bounds.min())) <= least:
            return least
        # A little less than Rényi's own tilt, past which the moments of rare sampling explode.
        tilt = max(int(bounds.argmin()) - 1, 0)
        # Chernoff's bounds on the tilted sum. The last is from no tilt at all, and is a lower one.
        with np.errstate(divide="ignore"):
            ends = (np.append(moments, 0) - moments[tilt] - log(OUTSIDE)) / (
                np.append(TILTS, 0) - TILTS[tilt]
            )
        origin = steps * self.values[0]
        low = max(ends[:tilt].max(initial=ends[-1]), origin)
        high = min(ends[tilt + 1 : -1].min(), steps * self.values[-1])
        first = floor((low - origin) / self.gap)
        if (points := ceil((high - low) / self.gap) + 2) > MOST_POINTS:
            return renyi
        masses = self._tilted_sum(steps, tilt, first, fft.next_fast_len(points, real=True))
        values = origin + self.gap * np.arange(first, first + len(masses))
        log_slack = log(OUTSIDE + ROUNDING * steps)
        found = _epsilon(values, masses, moments[tilt] - log(delta), TILTS[tilt], log_slack)
        return max(min(found, renyi), least)

    def _tilted_sum(self, steps: int, tilt: int, first: int, points: int) -> Doubles:
        """Weighting by exp(tilt * loss) lifts the tail that decides delta above the FFT's rounding.

        What lies outside the window wraps around, which only adds probability.
        """
        tilted = np.exp(self.log_masses + TILTS[tilt] * self.values - self.log_moments[tilt])
        spectrum = fft.rfft(np.bincount(np.arange(len(tilted)) % points, tilted, points))
        lasting = np.abs(spectrum) > exp(-60 / steps)
        spectrum[lasting] **= steps
        return np.asarray(np.roll(fft.irfft(spectrum * lasting, points), -first).clip(0), np.float64)


def _epsilon(values: Doubles, masses: Doubles, log_scale: float, tilt: float, log_slack: float) -> float:
    """The least epsilon at which the mean of max(0, 1 - exp(epsilon - loss)) is within delta.

    A mass times exp(`log_scale` - `tilt` * its value) is a probability, in units of delta.
    """
    log_weights = log_scale - tilt * values
    # Up to this point the slack alone is more than delta.
    start = max(int(np.searchsorted(-log_weights, log_slack)) - 1, 0)
    values, weights = values[start:], np.exp(log_weights[start:].clip(max=300))
    shares = masses[start:] * weights

    def excess(place: int) -> float:
        slack = exp(log_slack) * weights[place]
        return float(slack - shares[place:] @ np.expm1(values[place] - values[place:])) - 1

    low, high = 0, len(values) - 1
    if excess(high) > 0:
        return float("inf")
    if excess(low) <= 0:
        return float(values[low])
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if excess(middle) > 0 else (low, middle)
    # Between two points, delta is linear in exp(epsilon).
    part = excess(low) / (excess(low) - excess(high))
    return float(values[low]) + log1p(part * expm1(values[high] - values[low]))


@lru_cache(maxsize=16)
def _one_step(noise: float, rate: float, tail: float) -> tuple[Loss, Loss]:
    """The losses of removing a unit and of adding one."""
    reach = -float(ndtri(tail / 2))
    outputs = np.linspace(-reach * noise, 1 + reach * noise, 2001)
    losses = np.logaddexp(log1p(-rate), log(rate) + (outputs - 0.5) / noise**2)
    # The divergence, which is half the variance where losses are small.
    density = np.exp(-((outputs / noise) ** 2) / 2) / (noise * sqrt(2 * np.pi))
    divergence = np.trapezoid(density * (losses * np.exp(losses) - np.expm1(losses)), outputs)
    span = losses[-1] - losses[0]
    gap = max(min(sqrt(2 * max(divergence, 0)) / RESOLUTION, WIDEST_GAP), span / MOST_STEP_POINTS)
    values = losses[0] + gap * np.arange(ceil(span / gap) + 1)
    ratios = (np.expm1(values) + rate).clip(0) / rate
    edges = np.append(outputs[0], 0.5 + noise**2 * np.log(ratios[1:]))
    absent, drawn = _between(edges / noise), _between((edges - 1) / noise)
    present = (1 - rate) * absent + rate * drawn
    # Each interval goes to its two ends so that its probabilities with and without the unit both stay.
    upper = (rate * (drawn - ratios[:-1] * absent) / -expm1(-gap)).clip(0, present)
    masses = np.append(present - upper, 0) + np.append(0, upper)
    log_masses = np.log(masses.clip(np.finfo(float).tiny))
    return _loss(values, log_masses, gap), _loss(-values[::-1], (log_masses - values)[::-1], gap)


def _between(edges: Doubles) -> Doubles:
    """A unit normal's probability between neighbouring edges, precise in both tails."""
    return np.asarray(np.where(edges[1:] < 0, np.diff(ndtr(edges)), -np.diff(ndtr(-edges))), np.float64)


def _loss(values: Doubles, log_masses: Doubles, gap: float) -> Loss:
    def log_moment(tilt: float) -> float:
        terms = log_masses + tilt * values
        top = terms.max()
        return float(top + log(np.exp(terms[terms > top - 60] - top).sum()))

    return Loss(values, log_masses, gap, np.array([log_moment(tilt) for tilt in TILTS]))
