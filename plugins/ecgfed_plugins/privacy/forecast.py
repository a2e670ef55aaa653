"""Whether a private run can learn, judged before it trains and from public figures alone.

However a run is cut into steps, what it learns of a class is a sum over that class's units, each of length
one at most, under one dose of the whole run's noise in each of an output's weights.
"""

from collections.abc import Iterator
from math import sqrt

from ecgfed_core import RunConfig
from ecgfed_core.contracts import Outlook, Promise

# Of that sum's length to the noise's. Below it, classes had an AUROC of 0.5 to 0.7.
LEAST_SIGNAL = 0.35
# A class that its noised count cannot tell from none is taken to be about this share of all units.
RARE = 0.05
MOST_NAMED = 6


def too_few(config: RunConfig, outlook: Outlook, noise: float, promise: Promise) -> Iterator[str]:
    """`noise` is that of a sum over all sites, released once with the whole budget."""
    needed = LEAST_SIGNAL * noise * sqrt(outlook.weights / outlook.outputs)
    units, size = f"training {promise.unit}s", max(sum(outlook.sizes), 0)
    budget = f"At epsilon {promise.epsilon:g} per {promise.unit}, noise is likely to drown"
    takes = f"With {outlook.weights:,} trained weights, it takes at least"
    ways = ["add data", "raise epsilon", "train fewer weights"]
    ways += ['set privacy.noise = "shared"'] * (len(outlook.sizes) > 3 and not promise.trusts_other_sites)
    advice = f"You can {', '.join(ways[:-1])} or {ways[-1]}."
    # A count at its noise tells only that the class is rare. Whether too rare then follows from the size.
    hopeless = RARE * size < needed / 2
    rare = [
        name
        for name, count in list(outlook.counts.items())[: outlook.outputs]
        if count < needed or (hopeless and count <= outlook.counts_noise)
    ]
    if size < 4 * needed:
        yield (
            f"{budget} all that the model could learn. {takes} {4 * needed:,.0f} {units}, and the sites "
            f"have about {size:,}, counted with noise. {advice}"
        )
    elif rare and config.task.targets in ("class", "labels"):
        named = ", ".join(rare[:MOST_NAMED]) + " and others" * (len(rare) > MOST_NAMED)
        yield (
            f"{budget} what the model could learn of {named}. {takes} {needed:,.0f} {units} of each, and "
            f"the noised counts suggest fewer. {advice}"
        )
