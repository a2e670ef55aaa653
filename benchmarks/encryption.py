"""Encrypted aggregation of the TCN's weights, beside the CKKS of TenSEAL's tutorials.

python -m benchmarks.encryption

Each of five sites encrypts and serialises, the server loads and adds, and one site decrypts.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial, reduce
from operator import iadd
from pathlib import Path

import numpy as np
import tenseal

from ecgfed_core.contracts import SERVER, Codec
from ecgfed_core.data.recording import Floats
from ecgfed_plugins.model.networks.tcn import AttentionTCN
from ecgfed_plugins.transport.tenseal import Tenseal

SITES, REPEATS, TUTORIAL_SLOTS = 5, 3, 4096
# The mean, the bytes that a site sends, and the bytes of the sum that it gets back.
Outcome = tuple[Floats, int, int]


def tutorial_round(context: tenseal.Context, updates: list[Floats]) -> Outcome:
    starts = range(0, len(updates[0]), TUTORIAL_SLOTS)
    sent = [
        [tenseal.ckks_vector(context, update[at : at + TUTORIAL_SLOTS] / SITES).serialize() for at in starts]
        for update in updates
    ]
    load = partial(tenseal.ckks_vector_from, context)
    sums = [reduce(iadd, map(load, parts)).serialize() for parts in zip(*sent, strict=True)]
    return (
        np.concatenate([load(total).decrypt() for total in sums]),
        sum(map(len, sent[0])),
        sum(map(len, sums)),
    )


def ecgfed_round(site: Codec, server: Codec, updates: list[Floats]) -> Outcome:
    sent = [site.encode(update, 1 / SITES) for update in updates]
    accepted = [update for update in sent if server.accepts(update, len(updates[0]))]
    total = server.add(accepted)
    return site.decode(total, len(updates[0])), len(sent[0]), len(total)


def main() -> None:
    weights = sum(parameter.numel() for parameter in AttentionTCN(1, 5).parameters())
    updates = list(np.random.default_rng(0).normal(0, 0.01, (SITES, weights)).astype(np.float32))
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40, 60])
    context.global_scale = 2**40
    contenders: dict[str, Callable[[list[Floats]], Outcome]] = {
        "tutorial CKKS": partial(tutorial_round, context)
    }
    for transport in (Tenseal(scheme="bfv"), Tenseal(scheme="ckks")):
        with tempfile.TemporaryDirectory() as scratch:
            keys = {party: Path(scratch) / party for party in ("site", SERVER)}
            transport.provision(keys)
            codecs = [transport.codec(*item) for item in keys.items()]
        contenders[f"ecgfed {transport.scheme}"] = partial(ecgfed_round, *codecs)
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    outcomes = {}
    for _ in range(REPEATS):
        for name, contender in contenders.items():
            start = time.perf_counter()
            outcomes[name] = contender(updates)
            seconds[name].append(time.perf_counter() - start)
    print(f"{weights:,} weights, {SITES} sites, median of {REPEATS}")
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, (mean, up, down) in outcomes.items():
        error = np.abs(mean - np.mean(updates, 0)).max()
        print(
            f"{name:<14}{medians[name]:6.2f} s{medians['tutorial CKKS'] / medians[name]:6.1f}x"
            f"{up / weights:7.1f} bytes a weight up and {down / weights:.1f} down, error up to {error:.1e}"
        )


if __name__ == "__main__":
    main()
