"""What a site feeds to the trained part of its network."""

from functools import cached_property

import numpy as np
import torch
from torch import nn

from ecgfed_core.contracts import Model, RecordExamples
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Integers
from ecgfed_core.data.split import Holding
from ecgfed_core.learning.soundness import LARGEST_LOGIT, TRIAL_BATCH, has_diverged, stays_under
from ecgfed_core.learning.weights import build_network, fixed_features, trained_part

SAMPLES_AT_ONCE = 2**16


class SiteInputs:
    """The model's inputs or, where its network has fixed features, those. They are computed once."""

    def __init__(self, model: Model, cohort: Cohort, holding: Holding, device: str) -> None:
        self._model, self._cohort, self._device = model, cohort, device
        self._network: nn.Module | None = None
        self._rows = np.unique(np.concatenate([holding.train, holding.validation, holding.test]))

    def measure_with(self, network: nn.Module) -> None:
        """Give it the run's own network, whose fixed stage may hold drawn or pretrained values."""
        if "_features" not in vars(self):
            self._network = network

    def examples(self, rows: Integers) -> Examples:
        if self._features is None:
            return Examples(self._cohort, rows, self._model.inputs(), self._device)
        return Examples(self._features, np.searchsorted(self._rows, rows), ["features"], self._device)

    def has_diverged(self, network: nn.Module) -> bool:
        """On made-up inputs. Made-up features spare measuring a made-up signal twice in each round."""
        if self._features is None:
            return has_diverged(network, self._model, self._cohort.shape)
        features = torch.ones(TRIAL_BATCH, *self._features.inputs["features"].shape[1:])
        return not stays_under(LARGEST_LOGIT, trained_part(network), [features])

    @cached_property
    @torch.no_grad()
    def _features(self) -> RecordExamples | None:
        cohort, names, rows = self._cohort, self._model.inputs(), self._rows
        network, self._network = self._network, None
        network = build_network(self._model, cohort.shape) if network is None else network
        if not (measure := fixed_features(network.to(self._device).eval())):
            return None
        # A made-up example gives the features' size even at a site with none.
        blank = [torch.zeros(1, *cohort.shape.size_of(name), device=self._device) for name in names]
        parts, at_once = [measure(*blank)[:0].cpu()], max(1, SAMPLES_AT_ONCE // cohort.shape.samples)
        for start in range(0, len(rows), at_once):
            examples = Examples(cohort, rows[start : start + at_once], names, self._device)
            parts.append(measure(*examples.inputs(examples.index(np.arange(len(examples))))).cpu())
        return RecordExamples(
            {"features": torch.cat(parts).numpy()}, cohort.samples[rows], cohort.targets[rows]
        )
