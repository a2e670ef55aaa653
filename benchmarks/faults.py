"""A runtime in which one simulated site goes wrong. Pass this module as `plugins=[faults]`."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from flwr.app import Message

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Fleet, Job, Runtime
from ecgfed_core.data.cohort import INDEX, Cohort
from ecgfed_core.storage import load_arrays, save_arrays
from ecgfed_plugins.runtime.local import Local
from ecgfed_plugins.shared.local_grid import LocalGrid
from ecgfed_plugins.shared.workers import SiteSpec


class Faulty(Local):
    """The local runtime, with one site's training and validation beats spoilt, or the site away."""

    name = "faulty"

    fault: Literal["shuffled", "swapped", "noise", "away"]
    site: str = "site-1"
    first: int = 1
    last: int = 1_000_000

    @contextmanager
    def start(self, job: Job) -> Iterator[Fleet]:
        with super().start(job) as fleet, tempfile.TemporaryDirectory() as scratch:
            grid, node = fleet.grid, fleet.nodes[self.site]
            assert isinstance(grid, LocalGrid)
            sound, deliver = grid.sites[node], grid.send_and_receive
            spoilt = replace(sound, cohort=self._spoil(sound, Path(scratch) / "cohort"))

            def send_and_receive(messages: Iterable[Message], *, timeout: float | None) -> Iterable[Message]:
                messages = list(messages)
                active = self.first <= int(messages[0].metadata.group_id) <= self.last
                grid.sites[node] = spoilt if active else sound
                if active and self.fault == "away":
                    messages = [message for message in messages if message.metadata.dst_node_id != node]
                return deliver(messages, timeout=timeout)

            vars(grid)["send_and_receive"] = send_and_receive
            yield fleet

    def _spoil(self, spec: SiteSpec, folder: Path) -> Path:
        shutil.copytree(spec.cohort, folder)
        rng, rows = np.random.default_rng(0), np.concatenate([spec.holding.train, spec.holding.validation])
        cohort, (arrays, notes) = Cohort.open(spec.cohort), load_arrays(folder / INDEX)
        if self.fault == "shuffled":
            arrays["targets"][rows] = rng.permutation(cohort.targets[rows])
        elif self.fault == "swapped":
            held = cohort.targets[rows]
            arrays["targets"][rows] = (held + 1) % cohort.shape.outputs if held.ndim == 1 else 1 - held
        elif self.fault == "noise":
            # The intervals stay, and still tell some classes apart: the harder case to notice.
            signal = np.memmap(folder / "0.f32", np.float32, "r+", shape=cohort.inputs["signal"].shape)
            signal[rows] = rng.normal(0, signal[rows].std(), signal[rows].shape)
            signal.flush()
        save_arrays(folder / INDEX, arrays, notes)
        return folder


@hookimpl
def register_runtimes(register: Callable[[type[Runtime]], None]) -> None:
    register(Faulty)
