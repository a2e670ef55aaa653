"""Scores by group, such as by sex and by age, from the statistics of each combination of groups.

A site sends a combination whole or not at all. Whatever a server adds or subtracts, it is then left with
whole combinations or with all that were withheld, and each of those has enough patients.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ecgfed_core.contracts.learning import Shape
from ecgfed_core.contracts.plugin import Options
from ecgfed_core.contracts.task import LONGEST_GROUP_NAME, UNKNOWN_GROUP, Statistics, Task
from ecgfed_core.data.predictions import Predictions

# The key of a test set's statistics that holds its `Grouped`.
GROUPED = "by group"
# Of one field. More are a sign of names or dates, and only the largest are scored.
MOST_GROUPS = 30


class Combination(Options):
    groups: list[Annotated[str, Field(max_length=LONGEST_GROUP_NAME, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]]
    patients: int = Field(ge=0)
    statistics: Statistics


class Grouped(Options):
    """`withheld` counts the patients of the combinations that are missing."""

    combinations: list[Combination]
    withheld: int = Field(ge=0)


def group_statistics(
    task: Task, predictions: Predictions, shape: Shape, fewest_patients: int = 0
) -> Statistics:
    """What to add to a test set's statistics. It is empty if the run asks for no groups."""
    if predictions.groups is None:
        return {}
    # A detector's missed and false beats are not scored by group.
    real = replace(predictions, missed=0 * predictions.missed).rows(
        task.counts(predictions.targets, shape).any(1)
    )
    assert real.groups is not None
    names, place = np.unique(real.groups, axis=0, return_inverse=True)
    patients = [set(real.patients[place == own].tolist()) for own in range(len(names))]
    kept, withheld = [], set[int]()
    for own in sorted(range(len(names)), key=lambda own: len(patients[own])):
        # Too few withheld ones could be had by subtracting the others from the site's total.
        if len(patients[own]) < fewest_patients or 0 < len(withheld) < fewest_patients:
            withheld |= patients[own]
        else:
            statistics = task.statistics(real.rows(place == own), shape, "test")
            kept.append(
                Combination(groups=names[own].tolist(), patients=len(patients[own]), statistics=statistics)
            )
    return {GROUPED: Grouped(combinations=kept, withheld=len(withheld)).model_dump()}


def group_scores(task: Task, statistics: Sequence[Statistics], shape: Shape) -> dict[str, Any]:
    """Further keys for a `test` table, from each site's statistics. Misshapen ones raise `ValueError`."""
    if not (sites := [Grouped.model_validate(own[GROUPED]) for own in statistics if GROUPED in own]):
        return {}
    parts: dict[str, dict[str, list[Combination]]] = {field: defaultdict(list) for field in task.grouped_by()}
    for combination in (own for site in sites for own in site.combinations):
        for groups, name in zip(parts.values(), combination.groups, strict=True):
            groups[name].append(combination)

    def tables(groups: dict[str, list[Combination]]) -> dict[str, Any]:
        sizes = {name: sum(own.patients for own in held) for name, held in groups.items()}
        largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:MOST_GROUPS]
        return {
            name: {
                "patients": sizes[name],
                **task.scores(task.add([own.statistics for own in groups[name]], shape), shape),
            }
            for name in sorted(largest, key=_in_reading_order)
        }

    return {
        "groups": {field: tables(groups) for field, groups in parts.items()},
        "groups_left_out": {
            "patients_withheld": sum(site.withheld for site in sites),
            "smallest_groups": {
                field: len(own) - MOST_GROUPS for field, own in parts.items() if len(own) > MOST_GROUPS
            },
        },
    }


def _in_reading_order(name: str) -> tuple[bool, float, bool, str]:
    """Bands go by their first number, with "under 40" before "40 to under 60"."""
    number = re.search(r"-?\d+(\.\d+)?", name)
    return (
        name == UNKNOWN_GROUP,
        float(number[0]) if number else np.inf,
        name.startswith(number[0] if number else ""),
        name,
    )
