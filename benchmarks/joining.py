"""Does joining pay? The run challenge beside each hospital alone and all pooled, over several seeds.

python -m benchmarks.joining OUT_DIR [SEED]... [KEY=VALUE]...

The seeds are 0 to 4 unless given. Add external_test=true to leave each hospital out in turn. Runs resume.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from ecgfed_core import parse_overrides, run, side_by_side
from ecgfed_core.contracts import EVERYONE

SCORE = "macro_auroc"


def rows_of(metrics: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Under "federated" a site has the model that it uses, and all sites together the shared one."""
    rows = {}
    for name, row in side_by_side(metrics).items():
        shared = row["federated"] if name == EVERYONE else metrics["sites"][name].get("shared_test")
        tables = row | {"shared": shared or row["federated"]}
        rows[name] = {kind: table[SCORE] for kind, table in tables.items()}
    for name, own in metrics.get("external", {}).items():
        rows[f"without {name}"] = {"federated": own["test"][SCORE], "pooled": own["pooled"][SCORE]}
    return rows


def show(title: str, each: Sequence[Mapping[str, Mapping[str, float]]]) -> None:
    print(title)
    for name, row in each[0].items():
        means = (f"{kind} {fmean(own[name][kind] for own in each):.4f}" for kind in row)
        print(f"  {name:26}", *means, sep="  ", flush=True)


def main(out: Path, seeds: Iterable[int], overrides: Mapping[str, Any]) -> None:
    each = []
    for seed in seeds:
        settings = {"seed": seed, "baselines": True, **overrides}
        result = run("challenge", overrides=settings, out=out / f"seed-{seed}", resume=True)
        each.append(rows_of(result.metrics))
        show(f"Seed {seed}", each[-1:])
    show(f"Mean of {len(each)} seeds", each)


if __name__ == "__main__":
    folder, *rest = sys.argv[1:]
    given = [int(word) for word in rest if "=" not in word]
    main(Path(folder), given or range(5), parse_overrides([word for word in rest if "=" in word]))
