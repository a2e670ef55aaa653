"""A run's explanations, drawn as heat behind each beat on ECG paper."""

import re
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MultipleLocator

from ecgfed_core import Catalog, EcgfedError, load_model
from ecgfed_core.config import RunConfig, unmet_needs
from ecgfed_core.contracts import Explainer, Shape
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Floats
from ecgfed_core.observer import Observer
from ecgfed_core.revisit import reopen_data
from ecgfed_core.runfolder import RunFolder
from ecgfed_core.seeds import stream

BEATS_PER_CLASS = 3
# Steps are marked where their weight is this many times an even share.
THRESHOLD = 2.0


def explain_run(
    run: str | Path, out: str | Path | None = None, observer: Observer | None = None
) -> list[Path]:
    """Draw one picture for each class, of test beats taken at random, and return the files."""
    model = load_model(run)
    config, classes = model.config, model.shape.classes
    explainer = _choose(config)
    cohort, held = reopen_data(RunFolder(Path(run)), config, observer or Observer())
    test = held.test
    folder = Path(out or Path(run) / "explanations")
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for label, name in enumerate(classes):
        rows = stream(config.seed, "explain", name).permutation(test[cohort.labels[test] == label])[
            :BEATS_PER_CLASS
        ]
        if not len(rows):
            continue
        examples = Examples(cohort, rows, config.model.inputs())
        confidence, called = model.probabilities(examples).max(1)
        weights = explainer.explain(model.network, examples.inputs(torch.arange(len(rows))), called)
        titles = [
            f"Called {classes[c]} (p = {p:.2f})" for c, p in zip(called.tolist(), confidence, strict=True)
        ]
        figure = draw_beats(cohort.signal[rows], weights.numpy(), titles, model.shape)
        origin = "simulated test beats" if config.dataset.is_simulated() else "test beats"
        figure.suptitle(f"Class {name}: {explainer.name} on {origin}", parse_math=False)
        paths.append(folder / (re.sub(r"[^\w-]", "_", f"{explainer.name}-{name}") + ".png"))
        figure.savefig(paths[-1], dpi=130)
    if not paths:
        raise EcgfedError(f"{run} has no test beats to explain. Train with split.test above 0.")
    return paths


def _choose(config: RunConfig) -> Explainer:
    """The run's own explainer, else the first installed one that suits its model."""
    if config.explainer:
        return config.explainer
    problems: list[str] = []
    for plugin in Catalog().every("explainer"):
        explainer = plugin()
        assert isinstance(explainer, Explainer)
        if not (unmet := list(unmet_needs(explainer, config.plugins))):
            return explainer
        problems += unmet
    raise EcgfedError(" ".join(problems))


def draw_beats(signals: Floats, weights: Floats, titles: list[str], shape: Shape) -> Figure:
    """A column for each beat and a row for each lead; both arrays are (beats, leads, samples)."""
    figure = Figure((3.7 * len(signals) + 1, 2.9 * len(shape.leads) + 0.8), layout="constrained")
    grid = figure.subplots(len(shape.leads), len(signals), sharex=True, sharey=True, squeeze=False)
    milliseconds = (np.arange(shape.samples) - shape.peak) / shape.rate * 1000
    relative = weights * weights[0].size
    scale = Normalize(0, max(THRESHOLD, float(relative.max())))
    limits = (float(signals.min()) - 0.2, float(signals.max()) + 0.2)
    for (lead, beat), axes in np.ndenumerate(grid):
        heat = _draw_lead(axes, milliseconds, signals[beat, lead], relative[beat, lead], scale, limits)
        axes.set(xlabel="ms from R", ylabel=f"Lead {shape.leads[lead]} (mV)")
        axes.label_outer()
        if lead == 0:
            axes.set_title(titles[beat], fontsize=10, parse_math=False)
    figure.colorbar(heat, ax=grid, label="Weight (1 = an even share)")
    figure.legend(handles=grid[0, 0].collections[:1], loc="outside lower right", frameon=False)
    return figure


def _draw_lead(
    axes: Axes, time: np.ndarray, trace: Floats, weight: Floats, scale: Normalize, limits: tuple[float, float]
) -> AxesImage:
    heat = axes.imshow(
        weight[None], "Blues", scale, aspect="auto", alpha=0.75, extent=(time[0], time[-1], *limits)
    )
    for axis, large_square in ((axes.xaxis, 200), (axes.yaxis, 0.5)):
        axis.set_major_locator(MultipleLocator(large_square))
        axis.set_minor_locator(MultipleLocator(large_square / 5))
    axes.grid(which="major", color="#e08a8a", linewidth=0.6)
    axes.grid(which="minor", color="#e08a8a", linewidth=0.2)
    axes.plot(time, trace, color="black", linewidth=1.2)
    marked = weight > THRESHOLD
    axes.scatter(time[marked], trace[marked], 9, "#e8590c", zorder=3, label=f"Over {THRESHOLD:g} even shares")
    return heat
