"""Whether a private run can learn, judged before it trains and from public figures alone.

However a run is cut into steps, what it learns of a class is a sum over that class's units, each of length
one at most, under one dose of the whole run's noise in each of an output's weights.
"""

from collections.abc import Iterator
from math import sqrt

from ecgfed_core import RunConfig
from ecgfed_core.contracts import Outlook, Promise

# Of that sum's length to the noise's. docs/results.md has the runs on both sides of it.
LEAST_SIGNAL = 0.6
MOST_NAMED = 6


def too_few(config: RunConfig, outlook: Outlook, noise: float, promise: Promise) -> Iterator[str]:
    """`noise` is that of a sum over all sites, released once with the whole budget."""
    needed = LEAST_SIGNAL * noise * sqrt(outlook.weights / outlook.outputs)
    units, size = f"{promise.unit}s", sum(outlook.sizes)
    budget = f"At epsilon {promise.epsilon:g} per {promise.unit}, noise will drown what the model can learn"
    ways = ["add data", "raise epsilon", "train fewer weights"]
    ways += ['set privacy.noise = "shared"'] * (len(outlook.sizes) > 3 and not promise.trusts_other_sites)
    advice = f"You can {', '.join(ways[:-1])} or {ways[-1]}."
    if size < 2 * needed:
        yield (
            f"{budget}. With {outlook.weights:,} trained weights it takes at least {2 * needed:,.0f} "
            f"training {units}, and the sites have about {size:,}. {advice}"
        )
    elif config.task.targets in ("class", "labels") and (
        rare := [name for name, count in outlook.counts.items() if count < needed]
    ):
        named = ", ".join(rare[:MOST_NAMED]) + " and others" * (len(rare) > MOST_NAMED)
        yield (
            f"{budget} of {named}. With {outlook.weights:,} trained weights it takes about {needed:,.0f} "
            f"training {units} of each, and the sites have fewer. {advice}"
        )
