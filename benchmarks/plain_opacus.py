"""The usual way to train privately: Opacus on a small ResNet, with every hospital's patients pooled.

python -m benchmarks.plain_opacus [--seeds N...] [--epsilon E] [--learning-rate R] [--batch-size N]

Only the records and their split come from ecgfed: those of the registry's `challenge` run with that seed.
Each patient has one training window, so epsilon is per patient.
"""

import argparse
import time
import warnings
from itertools import pairwise, starmap

import numpy as np
import torch
from opacus import PrivacyEngine
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from ecgfed_core import load_config
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.split import deal_sites
from ecgfed_core.observer import Observer

# The other four limb leads are sums of the first two.
LEADS = ("I", "II", "V1", "V2", "V3", "V4", "V5", "V6")
WIDTHS = (32, 32, 48, 64, 64)
TAPS, GROUPS = 5, 8
CROP, GAIN = 800, 0.1
EPOCHS, DELTA, CLIP = 20, 1e-5, 1.0


def convolution(channels: int, filters: int, taps: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(channels, filters, taps, stride, taps // 2, bias=False), nn.GroupNorm(GROUPS, filters)
    )


class Block(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.first, self.second = convolution(channels, filters, TAPS, 2), convolution(filters, filters, TAPS)
        self.skip = convolution(channels, filters, 1, 2)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.relu(self.second(self.first(inputs).relu()) + self.skip(inputs))


class SmallResNet(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        stem = convolution(len(LEADS), WIDTHS[0], 7, 2)
        self.body = nn.Sequential(stem, nn.ReLU(), *starmap(Block, pairwise(WIDTHS)))
        self.head = nn.Linear(2 * WIDTHS[-1], labels)

    def forward(self, signal: Tensor) -> Tensor:
        features = self.body(signal)
        logits: Tensor = self.head(torch.cat([features.mean(2), features.amax(2)], 1))
        return logits


def varied(signal: Tensor) -> Tensor:
    """A random crop and gain for each record."""
    places = torch.randint(signal.shape[2] - CROP + 1, (len(signal), 1, 1)) + torch.arange(CROP)
    gain = (GAIN * torch.randn(len(signal), 1, 1)).exp()
    return gain * signal.gather(2, places.expand(-1, signal.shape[1], -1))


def train(signal: Tensor, targets: Tensor, options: argparse.Namespace) -> tuple[nn.Module, float]:
    """The network, and the epsilon that Opacus reports for it."""
    network, engine = SmallResNet(targets.shape[1]), PrivacyEngine()
    private, optimizer, batches = engine.make_private_with_epsilon(
        module=network,
        optimizer=torch.optim.AdamW(network.parameters(), options.learning_rate),
        data_loader=DataLoader(TensorDataset(signal, targets), options.batch_size),
        target_epsilon=options.epsilon,
        target_delta=DELTA,
        epochs=EPOCHS,
        max_grad_norm=CLIP,
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(batches))
    for _ in range(EPOCHS):
        for batch, labels in batches:
            optimizer.zero_grad()
            recorded, present = (labels >= 0).float(), (labels == 1).float()
            functional.binary_cross_entropy_with_logits(private(varied(batch)), present, recorded).backward()
            optimizer.step()
            schedule.step()
    return network.eval(), engine.get_epsilon(DELTA)


def macro_auroc(network: nn.Module, signal: Tensor, targets: Tensor, records: np.ndarray) -> float:
    """By record, over the records whose hospital recorded each label."""
    with torch.no_grad():
        chances = torch.cat([network(batch) for batch in signal.split(256)]).sigmoid().numpy()
    each = [np.flatnonzero(records == record) for record in np.unique(records)]
    scores, truth = (
        np.stack([chances[own].mean(0) for own in each]),
        targets.numpy()[[own[0] for own in each]],
    )
    pairs = zip(truth.T, scores.T, strict=True)
    return float(np.mean([roc_auc_score(own[own >= 0], score[own >= 0]) for own, score in pairs]))


def measure(seed: int, options: argparse.Namespace) -> str:
    config = load_config("challenge", overrides={"seed": seed})
    cohort = load_cohort(config, Observer())
    holdings, leads = deal_sites(cohort, config).values(), [cohort.shape.leads.index(own) for own in LEADS]

    def pooled(role: str) -> np.ndarray:
        return np.concatenate([getattr(holding, role) for holding in holdings])

    def tensors(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(cohort.inputs["signal"][rows][:, leads]), torch.from_numpy(
            cohort.targets[rows]
        )

    rows = pooled("train")
    rows = rows[np.unique(cohort.patients[rows], return_index=True)[1]]
    torch.manual_seed(seed)
    start = time.process_time()
    network, epsilon = train(*tensors(rows), options)
    seconds = time.process_time() - start
    validation, test = (
        macro_auroc(network, *tensors(own), cohort.records[own])
        for own in map(pooled, ("validation", "test"))
    )
    return (
        f"seed {seed}: {len(rows)} patients, epsilon {epsilon:.3f} per patient, {seconds:.0f} CPU seconds, "
        f"macro AUROC {validation:.3f} on validation and {test:.3f} on test"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--learning-rate", type=float, default=0.005)
    parser.add_argument("--batch-size", type=int, default=256)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Secure RNG|Full backward hook|Optimal order")
    for seed in options.seeds:
        print(measure(seed, options), flush=True)


if __name__ == "__main__":
    main()
