"""Epsilon of the Poisson-sampled Gaussian mechanism, by Opacus's Rényi accountant."""

import warnings
from functools import lru_cache
from math import exp, log
from typing import Any

from opacus.accountants import RDPAccountant
from opacus.accountants.analysis import rdp
from scipy.optimize import brentq

# Opacus's own orders stop at 63, which cannot show an epsilon below about 0.1.
ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 128, 256, 512]
LEAST_NOISE, MOST_NOISE = 0.1, 1e5
PRECISION = 1e-4


@lru_cache(maxsize=4096)
def _one_step(noise: float, rate: float) -> Any:
    return rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS)


def epsilon_of(noise: float, rate: float, steps: int, delta: float) -> float:
    if not steps:
        return 0.0
    with warnings.catch_warnings(action="ignore"):  # An order at the end of the list is loose, never wrong.
        epsilon, _ = rdp.get_privacy_spent(orders=ORDERS, rdp=_one_step(noise, rate) * steps, delta=delta)
    return max(float(epsilon), 0.0)


def noise_for(epsilon: float, rate: float, steps: int, delta: float) -> float:
    """The least noise multiplier, to 0.02%, with which `steps` spend no more than `epsilon`."""

    def excess(log_noise: float) -> float:
        return log(epsilon_of(exp(log_noise), rate, steps, delta) + 1e-9) - log(epsilon)

    low = high = 0.0
    while excess(high) > 0 and high < log(MOST_NOISE):
        low, high = high, high + 1
    while excess(low) < 0:
        if low < log(LEAST_NOISE):
            return exp(low)
        low, high = low - 0.5, low
    return exp(brentq(excess, low, high, xtol=PRECISION / 2) + PRECISION)
