"""How far encrypted sums are from the true ones, on each bundled recipe's real updates.

python -m benchmarks.encrypted_sums [RUN ...]

A model trains briefly at the recipe's first learning rate. Then each of 5 and of 100 sites takes one step at
its last rate, which gives the smallest updates that the recipe can. Errors are relative, in the L2 norm, on a
sample of the weights and on the buffers. A sweep file stands for its first run.
"""

import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ecgfed_core import load_config
from ecgfed_core.config import RunConfig
from ecgfed_core.config.registry import Registry
from ecgfed_core.config.tables import merge, nested, read_toml
from ecgfed_core.contracts import SERVER, LocalTraining, Plan
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.learning.training import train_round
from ecgfed_core.learning.transfer import initial_network
from ecgfed_core.learning.weights import find_buffers, read_weights, write_weights
from ecgfed_core.observer import Observer
from ecgfed_plugins.transport.tenseal import Tenseal

SITES, WARM_STEPS, SAMPLE, SEED = (5, 100), 15, 10_000, 1
Mask = NDArray[np.bool_]


def configure(run: str) -> RunConfig:
    if not run.endswith(".toml"):
        return load_config(run)
    table = read_toml(Path(run))
    sweep = table.pop("sweep", {})
    for key, values in (sweep[0] if isinstance(sweep, list) else sweep).items():
        for option, own in values.items() if isinstance(values, dict) else [("", values)]:
            table = merge(table, nested(f"{key}.{option}".rstrip("."), own[0]))
    return load_config(table)


def real_updates(config: RunConfig) -> Iterator[tuple[Floats, Mask]]:
    """For each number of sites, a row for each site, and which columns are buffers."""
    cohort, rng = load_cohort(config, Observer()), np.random.default_rng(SEED)
    network, rows = initial_network(config, cohort.shape), np.flatnonzero(cohort.labelled)
    counts = torch.tensor(config.task.counts(cohort.targets[rows], cohort.shape).sum(0)).float()
    loss, options = config.loss.build_at_site(counts, counts), config.train

    def trained(start: Floats, own: Integers, number: int, steps: int) -> Floats:
        write_weights(network, start)
        plan = Plan(
            labels=cohort.targets[own],
            patients=cohort.patients[own],
            classes=len(counts),
            rounds=config.rounds,
            epochs=options.epochs,
            batch_size=options.batch_size,
            seed=int(rng.integers(2**31)),
            records=cohort.records[own],
            counts=config.task.counts(cohort.targets[own], cohort.shape),
            example=cohort.shape.example,
        )
        guard = config.privacy.guard(plan, {})
        brief: Any = SimpleNamespace(gradients=lambda training: islice(guard.gradients(training), steps))
        examples = Examples(cohort, own, config.model.inputs())
        training = LocalTraining(network, examples, loss, lambda: torch.autocast("cpu", enabled=False), rng)
        train_round(training, brief, options, number, config.rounds)
        return read_weights(network)

    start, buffers = trained(read_weights(network), rows, 1, WARM_STEPS), find_buffers(network)
    kept = np.concatenate([rng.permutation(np.flatnonzero(part))[:SAMPLE] for part in (~buffers, buffers)])
    for sites in SITES:
        held = np.array_split(rng.permutation(rows), sites)
        updates = [(trained(start, np.sort(own), config.rounds, 1) - start)[kept] for own in held]
        yield np.stack(updates), buffers[kept]


def errors(transport: Tenseal, updates: Floats, buffers: Mask) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        keys = {party: Path(scratch, party) for party in ("site", SERVER)}
        transport.provision(keys)
        site, server = (transport.codec(*item) for item in keys.items())
    site, shares = site.for_network(buffers), np.random.default_rng(SEED).dirichlet([2] * len(updates))
    total = site.decode(server.add(list(map(site.encode, updates, shares, strict=True))), len(buffers))
    truth = shares @ updates
    parts = [part for part in (~buffers, buffers) if truth[part].any()]
    return [float(np.linalg.norm((total - truth)[part]) / np.linalg.norm(truth[part])) for part in parts]


def main() -> None:
    examples = sorted((Path(__file__).parents[1] / "examples").glob("*.toml"))
    for run in sys.argv[1:] or [*Registry.load().runs, *map(str, examples)]:
        for updates, buffers in real_updates(configure(run)):
            for transport in (Tenseal(scheme="bfv"), Tenseal(scheme="ckks")):
                found = zip(("weights", "buffers"), errors(transport, updates, buffers), strict=False)
                figures = ", ".join(f"{part} {error:.1e}" for part, error in found)
                print(
                    f"{Path(run).stem:<22}{len(updates):>4} sites  {transport.scheme:<6}{figures}", flush=True
                )


if __name__ == "__main__":
    main()
