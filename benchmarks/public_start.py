"""A model trained on one hospital's public data, then on the others' patients under DP, or not at all.

python -m benchmarks.public_start OUT_DIR [MODEL]... [KEY=VALUE]... [--seeds N...]

PTB-XL counts as public. Every variant is tested on the same patients of the other hospitals. Runs resume.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ecgfed_core import Observer, run
from ecgfed_core.config.tables import parse_overrides

PUBLIC, PRIVATE = ["ptb-xl"], ["chapman_shaoxing", "cpsc_2018"]
PARTS = ("validation", "test")
# The run that trains each model on public data.
PRETRAINING: dict[str, tuple[str, dict[str, Any]]] = {
    "measures": ("challenge-dp1", {"privacy": "none"}),
    "strip_cnn": ("challenge", {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_intermixed_args()
    changes = parse_overrides(word for word in options.words if "=" in word)
    for model in [word for word in options.words if "=" not in word] or PRETRAINING:
        name, own = PRETRAINING[model]
        public = scored(name, own | {"dataset.sites": PUBLIC}, options.out / f"{model}-public")
        start = {"init_from": str(public.folder), "model": public.config.model.table(), "freeze": True}
        variants = {"public only": start | {"rounds": 0}, "public, then private": start | changes}
        variants |= {"private only": changes} if model == "measures" else {}
        for variant, settings in variants.items():
            tests = [
                scored(
                    "challenge-dp1",
                    settings | {"dataset.sites": PRIVATE, "seed": seed},
                    options.out / f"{model}-{variant.replace(',', '').replace(' ', '-')}-{seed}",
                ).metrics
                for seed in options.seeds
            ]
            figures = (f"{part} {spread([own[part]['macro_auroc'] for own in tests])}" for part in PARTS)
            print(f"{model}, {variant}: macro AUROC on {', '.join(figures)}", flush=True)


def scored(name: str, settings: dict[str, Any], out: Path) -> Any:
    return run(name, overrides=settings | {"report": False}, out=out, resume=True, observer=Observer())


def spread(values: list[float]) -> str:
    return f"{fmean(values):.3f}" + (f" ± {stdev(values):.3f}" if values[1:] else "")


if __name__ == "__main__":
    main()
