"""`ledger.json`: what a site has spent in its lifetime, and which patients it has trained on or held out."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from ecgfed_core import (
    Cohort,
    EcgfedError,
    Holding,
    RunConfig,
    counted,
    split_independently,
    split_site,
    write_file,
)
from ecgfed_core.contracts import HeldOut, Integers, Promise
from ecgfed_plugins.commands.deploy.policy import POLICY, Budget

LEDGER = "ledger.json"
# A reader of format 1 would let a settled run go on.
FORMAT = 2
# Ten times 1e-5 must fit into 1e-4.
ROUNDING = 1 + 1e-9
Role = Literal["train", "validation", "test"]
ROLES: tuple[Role, ...] = ("train", "validation", "test")
Purpose = Literal["run", "survey", "evaluation"]


class Charge(BaseModel):
    """A run without differential privacy has no `cost`: no number bounds what it reveals.

    Otherwise `cost` is the whole promise until the run is settled, and then what it had `released`.
    """

    run: str
    at: datetime
    cost: Promise | None
    # A digest of who was in which role, so that a restart cannot go on with other data.
    split: str
    released: Promise | None = None
    settled: bool = False
    # The held-out sets whose noised sum has left, so that losing the sum cannot bring a second one.
    reported: list[HeldOut] = []
    purpose: Purpose = "run"

    @property
    def refund(self) -> bool:
        """Whether settling would hand any budget back."""
        return self.released not in (None, self.cost)


class Ledger(BaseModel):
    """A run's whole cost is reserved before it releases anything, so no crash can leave it under-counted."""

    format: int = FORMAT
    charges: list[Charge] = []
    # By patient id, and by each record's signal, so that renaming a patient changes nothing.
    roles: dict[str, Role] = {}

    @classmethod
    def load(cls, path: Path) -> Ledger:
        damaged = EcgfedError(f"{path} is damaged. Restore its latest copy.")
        try:
            ledger = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise damaged from None
        if ledger.format not in (1, FORMAT):
            raise EcgfedError(
                f"{path} has format {ledger.format}, and this ecgfed reads {FORMAT}. Upgrade ecgfed."
            )
        # Either would hand back budget that has been spent.
        if ledger.model_fields_set != cls.model_fields.keys() or any(
            cost and min(cost.epsilon, cost.delta) < 0
            for charge in ledger.charges
            for cost in (charge.cost, charge.released)
        ):
            raise damaged
        return ledger

    def save(self, path: Path) -> None:
        write_file(path, self.model_dump_json(indent=1).encode())

    @property
    def runs(self) -> list[Charge]:
        """Surveys and evaluations take all patients alike, and so have no bearing on their roles."""
        return [charge for charge in self.charges if charge.purpose == "run"]

    def holds(self, run: str) -> bool:
        return any(charge.run == run for charge in self.charges)

    def is_settled(self, run: str) -> bool:
        return any(charge.run == run and charge.settled for charge in self.charges)

    def reported(self, run: str) -> set[HeldOut]:
        return {part for charge in self.charges if charge.run == run for part in charge.reported}

    @property
    def unsettled(self) -> list[str]:
        """The runs that reserve more than they have released, oldest first."""
        return [charge.run for charge in self.charges if charge.refund]

    def spent(self, unit: str) -> tuple[float, float]:
        """Epsilon and delta, by plain addition, which holds however each run was chosen."""
        costs = [charge.cost for charge in self._covered(unit) if charge.cost]
        return sum(cost.epsilon for cost in costs), sum(cost.delta for cost in costs)

    def shortfall(self, cost: Promise | None, budget: Budget, purpose: Purpose = "run") -> Iterator[str]:
        way_out = f"Ask the site to lower, in {POLICY}, survey_" if purpose == "survey" else "Lower privacy."
        for key, spent in zip(("epsilon", "delta"), self.spent(budget.unit), strict=True):
            if cost and spent + getattr(cost, key) > (limit := getattr(budget, key)) * ROUNDING:
                yield (
                    f"{key} {getattr(cost, key):g} per {budget.unit} is over the {max(limit - spent, 0):.3g} "
                    f"left of its lifetime budget. {way_out}{key}."
                )

    def describe(self, budget: Budget) -> str:
        epsilon, delta = self.spent(budget.unit)
        covered = self._covered(budget.unit)
        purposes = Counter(charge.purpose for charge in self.charges if charge not in covered)
        outside = " and ".join(counted(count, purpose) for purpose, count in purposes.items())
        reserved = epsilon - self.settling(self.unsettled).spent(budget.unit)[0]
        return (
            f"Spent so far, per {budget.unit}: epsilon {epsilon:g} of {budget.epsilon:g}, "
            f"delta {delta:g} of {budget.delta:g}."
            + (f" Of that epsilon, {reserved:g} is only reserved, for unfinished runs." if reserved else "")
            + (f" These figures leave out {outside} without that guarantee." if outside else "")
        )

    def split(self, people: People, config: RunConfig, place: int, fewest: int) -> Holding:
        """Known patients keep their role, and new ones are split as a simulation would split them.

        In a private run each draws a lot instead, since one more patient must not change who else trains.
        A patient known in two roles, as when two ids turn out to be one person, is left out.
        """
        cohort, known = people.cohort, defaultdict[str, set[str]](set)
        for patient, keys in zip(cohort.record_patients, people.keys, strict=True):
            known[patient].update(self.roles[key] for key in keys if key in self.roles)

        def rows_known_as(roles: set[str]) -> Integers:
            records = np.array([known[patient] == roles for patient in cohort.record_patients])
            return np.flatnonzero(records[cohort.records])

        new = rows_known_as(set())
        draw = split_independently if (private := config.privacy.promise()) else split_site
        drawn = vars(draw(cohort, config, new, place) if len(new) else Holding(new, new, new)).copy()
        for role in ROLES[1:]:
            # Exact counts before and after would differ by a few newcomers alone. A private run must not
            # count them, since one more would then change the others' roles.
            few = len(np.unique(cohort.patients[drawn[role]])) < fewest
            if any(not charge.cost for charge in self.runs) if private else self.runs and few:
                drawn["train"], drawn[role] = np.union1d(drawn["train"], drawn[role]), new[:0]
        return Holding(*(np.union1d(drawn[role], rows_known_as({role})) for role in ROLES))

    def charged(
        self, run: str, cost: Promise | None, roles: dict[str, Role], purpose: Purpose = "run"
    ) -> Ledger:
        charge = Charge(run=run, at=datetime.now(UTC), cost=cost, split=_digest(roles), purpose=purpose)
        return Ledger(charges=[*self.charges, charge], roles=roles | self.roles)

    def releasing(self, run: str, released: Promise | None, reported: Collection[HeldOut] = ()) -> Ledger:
        """With what the run has now released. A site's state put back from a copy cannot lower it."""

        def raised(charge: Charge) -> Charge:
            known = [cost for cost in (released, charge.released) if cost]
            most = max(known, key=lambda cost: (cost.epsilon, cost.delta), default=None)
            return charge.model_copy(
                update={"released": most, "reported": sorted({*charge.reported, *reported})}
            )

        return self._with([raised(charge) if charge.run == run else charge for charge in self.charges])

    def settling(self, runs: Collection[str]) -> Ledger:
        """With these runs ended for good, where that hands budget back."""
        return self._with(
            [
                charge.model_copy(update={"cost": charge.released, "settled": True})
                if charge.run in runs and charge.refund
                else charge
                for charge in self.charges
            ]
        )

    def making_room(self, cost: Promise | None, budget: Budget) -> Ledger:
        """With as few unfinished runs settled as `cost` needs, or with all if it can never fit."""
        ledger = self
        while ledger.unsettled and any(ledger.shortfall(cost, budget)):
            ledger = ledger.settling(ledger.unsettled[:1])
        return ledger

    def _covered(self, unit: str) -> list[Charge]:
        """Runs per patient count against a budget per record, so that changing to it hands nothing back."""
        units = (unit, "patient") if unit == "record" else (unit,)
        return [charge for charge in self.charges if charge.cost and charge.cost.unit in units]

    def _with(self, charges: list[Charge]) -> Ledger:
        return Ledger(charges=charges, roles=self.roles)

    def began_with(self, run: str, roles: dict[str, Role]) -> bool:
        return all(charge.split == _digest(roles) for charge in self.charges if charge.run == run)


@dataclass(frozen=True)
class People:
    """A cohort, with a signature of each record's signal."""

    cohort: Cohort
    signatures: Sequence[str]

    @cached_property
    def keys(self) -> list[tuple[str, str]]:
        pairs = zip(self.cohort.record_patients, self.signatures, strict=True)
        return [(f"patient {patient}", f"signal {signature}") for patient, signature in pairs]

    def roles(self, holding: Holding) -> dict[str, Role]:
        return {
            key: role
            for role in ROLES
            for record in np.unique(self.cohort.records[getattr(holding, role)])
            for key in self.keys[record]
        }


def _digest(roles: dict[str, Role]) -> str:
    return hashlib.sha256(json.dumps(roles, sort_keys=True).encode()).hexdigest()[:20]
