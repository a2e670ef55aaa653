"""An empirical check of epsilon: plant patients, and tell from what is released which of them trained.

python -m benchmarks.planted [--epsilon E] [--patients N] [--rounds N]

A coin decides whether each planted patient trains. Their gradient is far above the clip and lies along one
weight of their own, so one run holds as many independent trials as there are patients. Sampling, clipping,
noise and encryption are the product's. The command fails if a lower bound on epsilon passes the claim, or
if it does not once the noise is cut tenfold. It does not test the class counts, which spend a little too.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from math import isqrt
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import optimize, special, stats
from torch import Tensor, nn

from ecgfed_core.contracts import FULL_BATCH, SERVER, Guard, LocalTraining, Plan, RecordExamples, Spend
from ecgfed_core.data.examples import Examples
from ecgfed_core.federation.shared_noise import MOST_UNITS, check_codec, term_of
from ecgfed_plugins.privacy.entropy import Entropy
from ecgfed_plugins.privacy.opacus import Opacus
from ecgfed_plugins.transport.tenseal import Tenseal

Doubles, Flags = NDArray[np.float64], NDArray[np.bool_]

# The chance that a bound is too high.
RISK = 0.01
# Of the patients, the share at each end of the ranking about which a guess is made.
GUESSED = 0.02
CLIP, GRADIENT, BEATS = 0.5, 1000.0, 2
SAMPLE_RATE, SITES = 0.1, 6


class Finding(NamedTuple):
    claimed: float
    # Lower bounds on epsilon: one for any mechanism, and a sharper one for Gaussian noise.
    general: float
    gaussian: float


@dataclass(frozen=True)
class Audit:
    """With a `seed`, the coins and the noise repeat. `curious` sites pool what they know of shared noise."""

    epsilon: float
    patients: int
    rounds: int
    seed: int | None = None
    curious: int = 1

    def run(self, observe: Callable[[Audit, Flags], tuple[Doubles, Spend]]) -> Finding:
        trains = np.random.default_rng(self.seed).random(isqrt(self.patients) ** 2) < 0.5
        scores, spend = observe(self, trains)
        bounds = (bound(scores, trains, spend.delta) for bound in (general_bound, gaussian_bound))
        return Finding(spend.epsilon, *bounds)

    def site(
        self, number: int, trains: Flags, batch_size: int, **options: Any
    ) -> tuple[Guard, LocalTraining]:
        """A patient's input picks a column of the weights, and their label picks a row."""
        side, patients = isqrt(len(trains)), np.flatnonzero(trains).repeat(BEATS)
        labels, columns = np.divmod(patients, side)
        counts = np.ones((len(patients), 1), np.int64)
        seed = SITES * (self.seed or 0) + number
        plan = Plan(
            labels, patients, 1, self.rounds, 1, batch_size, seed, patients, counts, "beat", sites=SITES
        )
        privacy = Opacus(
            epsilon=self.epsilon,
            clip=CLIP,
            beats_per_patient=BEATS,
            repeatable_noise=self.seed is not None,
            **options,
        )
        inputs = {"signal": np.eye(side, dtype=np.float32)[columns]}
        beats = RecordExamples(inputs, samples=patients, targets=labels)
        examples, network = Examples(beats, slice(None), ["signal"]), nn.Linear(side, side, bias=False)
        return privacy.guard(plan, {}), LocalTraining(
            network, examples, _loss, nullcontext, np.random.default_rng(seed)
        )


def _loss(outputs: Tensor, labels: Tensor) -> Tensor:
    return GRADIENT * outputs.gather(1, labels[:, None])[:, 0]


def local(audit: Audit, trains: Flags, batch_size: int = FULL_BATCH) -> tuple[Doubles, Spend]:
    """A server that sees every step. Scores are about 1 for patients who train, and 0 for the others."""
    guard, training = audit.site(0, trains, batch_size)
    (weight,) = training.network.parameters()
    steps = [weight.grad.flatten() for _ in range(audit.rounds) for _ in guard.gradients(training)]
    return torch.stack(steps).double().mean(0).numpy() * guard.size()[0] / CLIP, guard.spent()


def sampled(audit: Audit, trains: Flags) -> tuple[Doubles, Spend]:
    return local(audit, trains, round(SAMPLE_RATE * len(trains) / 2))


def shared(audit: Audit, trains: Flags) -> tuple[Doubles, Spend]:
    """Another site decrypts each sum and takes its own term away, with as many sites absent as may be."""
    fewest = Opacus(noise="shared").shared_noise(SITES).fewest_sites
    sites = [
        audit.site(number, trains & (number == 0), FULL_BATCH, noise="shared") for number in range(fewest)
    ]
    seen = np.zeros(len(trains))
    with tempfile.TemporaryDirectory() as folder:
        keys, transport = {party: Path(folder, party) for party in (SERVER, "site")}, Tenseal()
        for path in keys.values():
            path.mkdir()
        transport.provision(keys)
        server, codec = (transport.codec(*own) for own in keys.items())
        check_codec(codec, len(trains), sites[0][0], SITES)
        for _ in range(audit.rounds):
            terms = [term_of(training.network, guard, training) for guard, training in sites]
            total = server.add([codec.encode(term, 1 / SITES) for term in terms])
            seen += SITES * codec.decode(total, len(trains)).astype(float) - sum(terms[-audit.curious :])
    return seen * -MOST_UNITS / audit.rounds, sites[0][0].spent()


KINDS = {"local, full batches": local, "local, sampled batches": sampled, "shared": shared}


def general_bound(scores: Doubles, trains: Flags, delta: float) -> float:
    """From the right guesses about the highest and lowest scores (Steinke, Nasr and Jagielski, 2023)."""
    ranked, each = trains[scores.argsort()], round(GUESSED * len(trains))
    right = int(ranked[-each:].sum() + (~ranked[:each]).sum())

    def excess(epsilon: float) -> float:
        """The chance of so many under this epsilon, less the risk."""
        at_least = stats.binom.sf(np.arange(right, -1, -1) - 1, 2 * each, special.expit(epsilon))
        slope = ((at_least[1:] - at_least[0]) / np.arange(1, right + 1)).max(initial=0)
        return float(at_least[0] + 2 * len(trains) * delta * slope - RISK)

    return 0.0 if excess(0) > 0 else float(optimize.brentq(excess, 0, 30))


def gaussian_bound(scores: Doubles, trains: Flags, delta: float) -> float:
    """Of the least shift between two normal curves that allows so few errors (Nasr et al., 2023)."""
    mu = 0.0
    for wrong in (scores[trains] < 0.5, scores[~trains] >= 0.5):
        # Clopper and Pearson's upper limit.
        mu += stats.norm.isf(stats.binomtest(wrong.sum(), len(wrong)).proportion_ci(1 - RISK).high)

    def excess(epsilon: float) -> float:
        second = np.exp(epsilon + stats.norm.logcdf(-mu / 2 - epsilon / mu))
        return float(stats.norm.cdf(mu / 2 - epsilon / mu) - second - delta)

    return 0.0 if mu <= 0 or excess(0) < 0 else float(optimize.brentq(excess, 0, 1000))


@contextmanager
def noise_times(factor: float) -> Iterator[None]:
    """A fault in the source of noise, of which the accountant knows nothing."""

    def scaled(draw: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: factor * draw(*arguments)

    with ExitStack() as faults:
        for name in ("normal", "exact_normal"):
            faults.enter_context(patch.object(Entropy, name, scaled(getattr(Entropy, name))))
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--patients", type=int, default=40_000)
    parser.add_argument("--rounds", type=int, default=20)
    audit, passed = Audit(**vars(parser.parse_args())), True
    print(f"Epsilon per patient, and its lower bounds at {1 - RISK:.0%} confidence\n")
    print("| Noise | Scale | Claimed | For any mechanism | For Gaussian noise |\n|---|---|---|---|---|")
    for kind, observe in KINDS.items():
        for factor in (1, 0.1):
            with noise_times(factor):
                found = audit.run(observe)
            print(f"| {kind} | {factor} | {' | '.join(f'{own:.2f}' for own in found)} |", flush=True)
            passed &= (max(found.general, found.gaussian) > found.claimed) == (factor < 1)
    sys.exit(None if passed else "The check failed.")


if __name__ == "__main__":
    main()
