"""A site's side of a survey: from its records to the answer that its policy allows, which it then keeps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ecgfed_core import EcgfedError, write_file
from ecgfed_core.contracts import Promise
from ecgfed_plugins.commands.deploy.own_data import NO_PATIENTS, Contents, OwnData, Record
from ecgfed_plugins.commands.deploy.policy import TOPICS, Policy
from ecgfed_plugins.commands.deploy.protocol import RefusalError, digest
from ecgfed_plugins.commands.deploy.survey import BETWEEN_NAMES, NoisedCounting, Profile, Survey, exact_counts

SURVEY = "survey.json"


class _Stored(BaseModel):
    # A digest of the policy and the options that it was made under.
    terms: str
    survey: Survey
    # For each patient, a digest of what was counted.
    patients: dict[str, str]


class Surveyor:
    def __init__(self, policy: Policy, data: OwnData, kit: Path | None) -> None:
        self._policy, self._data, self._path = policy, data, kit / SURVEY if kit else None
        self._topics = [topic for topic in TOPICS if topic in policy.survey]
        self.cost: Promise | None = None
        self._noised: NoisedCounting | None = None
        if kind := policy.insisted_privacy(data.catalog):
            epsilon, delta, unit = policy.survey_epsilon, policy.survey_delta, policy.budget.unit
            unable = RefusalError(f"its policy insists on '{kind.name}', which cannot add noise to a survey.")
            try:
                privacy = kind.model_validate({"epsilon": epsilon, "delta": delta / 2, "unit": unit})
            except ValidationError:
                raise unable from None
            if not ((promise := privacy.promise()) and promise.guaranteed and privacy.release_noise()):
                raise unable
            self.cost = promise.model_copy(update={"delta": delta})
            self._noised = NoisedCounting(privacy, delta / 2, self._topics, policy.fewest_patients)

    def contents(self) -> Contents:
        contents = self._data.as_at_start()
        if self.cost and self.cost.unit == "patient" and not contents.dataset.names_patients():
            raise EcgfedError(NO_PATIENTS)
        return contents

    def draw(self, contents: Contents) -> Survey:
        profiles, least, noised = self._profiles(contents), self._policy.fewest_patients, self._noised
        if noised:
            total, counts = noised.counts(profiles)
        else:
            total, counts = len(profiles), exact_counts(profiles, self._topics, least)
        return Survey(
            date=f"{datetime.now(UTC):%Y-%m-%d}",
            unit=self._unit(contents),
            total=total if total >= least else None,
            counts=counts,
            least=noised.least if noised else least,
            labels_of=contents.dataset.unit() if counts.get("labels") else None,
            simulated=contents.dataset.is_simulated(),
            cost=self.cost,
            deviation=noised.deviation if noised else None,
        )

    def stored(self, contents: Contents | None = None) -> Survey | None:
        """The last answer, if it stands.

        An exact one stands until `fewest_patients` have changed, or two answers would differ by those few.
        A noised one stands whatever the data, or a new one would show that some patient has come or gone.
        """
        if not (self._path and self._path.exists()):
            return None
        try:
            stored = _Stored.model_validate_json(self._path.read_bytes())
        except ValidationError:
            raise EcgfedError(f"{self._path} is damaged. Restore it, or delete it to answer anew.") from None
        if stored.terms != self._terms:
            return None
        if contents and not self.cost:
            changed = {owner for owner, _ in self._digests(contents).items() ^ stored.patients.items()}
            if len(changed) >= self._policy.fewest_patients:
                return None
        return stored.survey

    def store(self, survey: Survey, contents: Contents) -> None:
        assert self._path
        stored = _Stored(terms=self._terms, survey=survey, patients=self._digests(contents))
        write_file(self._path, stored.model_dump_json(indent=1).encode())

    @property
    def _terms(self) -> str:
        policy = self._policy
        return digest([self._topics, policy.fewest_patients, policy.fields, self.cost, self._data.options])

    def _unit(self, contents: Contents) -> str:
        """Under noise, a record also covers any one of its beats, which can swap one label at most."""
        by_patient = self.cost.unit == "patient" if self.cost else contents.dataset.names_patients()
        return "patient" if by_patient else "record"

    def _digests(self, contents: Contents) -> dict[str, str]:
        return {owner: digest(own) for owner, own in self._profiles(contents).items()}

    def _profiles(self, contents: Contents) -> dict[str, Profile]:
        records, by_patient = defaultdict[str, list[Record]](list), self._unit(contents) == "patient"
        for name, record in contents.records.items():
            records[record.patient if by_patient else name].append(record)
        return {owner: self._profile(own) for owner, own in records.items()}

    def _profile(self, records: Sequence[Record]) -> Profile:
        mapped = {own.casefold(): name for own, name in self._data.labels.map.items()}
        labels = {mapped.get(label.casefold(), label) for record in records for label in record.labels}
        fields = (name for record in records for name in record.fields if self._policy.allows_field(name))
        return {
            # A dataset spells a label as its first record does, which is one patient's doing.
            "labels": sorted({label.casefold() for label in labels} if self.cost else labels),
            "leads": self._names(lead for record in records for lead in record.leads),
            "rates": sorted({f"{round(record.rate, 1):g}" for record in records}),
            "fields": self._names(fields),
        }

    def _names(self, names: Iterable[str]) -> list[str]:
        """Under noise a whole set is one name, since twelve counts for a patient would need more noise."""
        own = sorted(set(names))
        return [BETWEEN_NAMES.join(own)] if own and self.cost else own
