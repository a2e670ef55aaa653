"""The sites' surveys side by side, and where they do not match."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import combinations
from typing import Any

from rich.table import Column, Table

from ecgfed_core import FORMAT
from ecgfed_core.contracts import STANDARD_LEADS
from ecgfed_plugins.commands.deploy.disclosure import describe_noise
from ecgfed_plugins.commands.deploy.policy import TOPICS, Topic, map_options
from ecgfed_plugins.commands.deploy.survey import BETWEEN_NAMES, Survey

# RBBB and CRBBB pass this, and RBBB and LBBB do not.
ALIKE = 0.8
SITES_IN_A_TABLE = 6
HEADINGS: Mapping[Topic, str] = {
    "labels": "Label {}",
    "leads": "Lead {}",
    "rates": "{} Hz",
    "fields": "Field {}",
}


@dataclass(frozen=True)
class SurveyResult:
    """`failures` says why each other site gave no answer."""

    sites: Mapping[str, Survey]
    failures: Mapping[str, str]

    def as_json(self) -> dict[str, Any]:
        sites = {
            site: survey.model_dump() | {"counts": {t: self._of_site(t, site) for t in survey.counts}}
            for site, survey in self.sites.items()
        }
        return {
            "survey": sites,
            "format": FORMAT,
            "failures": dict(self.failures),
            "mismatches": list(self.mismatches()),
            "notes": list(self.notes()),
        }

    def tables(self) -> Iterator[Table]:
        names = list(self.sites)
        for start in range(0, len(names), SITES_IN_A_TABLE):
            sites = names[start : start + SITES_IN_A_TABLE]
            columns = (Column(site, justify="right", overflow="fold") for site in sites)
            table = Table(Column("", overflow="fold"), *columns, box=None, pad_edge=False)
            units = " or ".join(sorted({f"{self.sites[site].unit}s" for site in sites}))
            table.add_row(units.capitalize(), *(self._cell(site, self.sites[site].total) for site in sites))
            for topic in TOPICS:
                for name, counts in self._rows(topic):
                    told = self._telling(topic)
                    cells = (self._cell(site, counts.get(site)) if site in told else "n/a" for site in sites)
                    table.add_row(HEADINGS[topic].format(name), *cells)
            yield table

    def mismatches(self) -> Iterator[str]:
        yield from self._lacking("labels", "label", "A site may lack some of a run's classes.")
        yield from self._spelt_alike()
        if len(kinds := _names_by({site: own.labels_of for site, own in self.sites.items()})) > 1:
            listed = ", and ".join(f"of {kind}s at {sites}" for kind, sites in kinds.items())
            yield f"Labels are {listed}. One run cannot take both, so choose its sites with runtime.sites."
        yield from self._lacking("leads", "lead", self._advice_on_leads())
        if len(rates := self._counts["rates"]) > 1:
            listed = "; ".join(f"{rate} Hz at {', '.join(sites)}" for rate, sites in rates.items())
            yield f"The sampling rates differ: {listed}. A run resamples all records to one rate."
        yield from self._lacking("fields", "field", "A run can use only fields that all its sites have.")

    def notes(self) -> Iterator[str]:
        if simulated := [site for site, own in self.sites.items() if own.simulated]:
            yield f"The ECGs of {', '.join(simulated)} are simulated."
        exact = {site: own.least for site, own in self.sites.items() if not own.cost and own.least > 1}
        for least, sites in _names_by(exact).items():
            yield f"At {sites}, counts under {least} are hidden, and so are the names of what is that rare."
        for site, own in self.sites.items():
            if own.cost:
                yield (
                    f"{site} answered on {own.date}, {describe_noise(own.cost)}. The noise moves each count "
                    f"by under {1.96 * (own.deviation or 0):.0f}, 19 times in 20. Counts under {own.least} "
                    "are hidden with their names."
                )
            if untold := [topic for topic in TOPICS if topic not in own.counts]:
                yield f"The policy of {site} does not tell its {', '.join(untold)}."

    @cached_property
    def _counts(self) -> dict[Topic, dict[str, Counter[str]]]:
        """By topic, name and site. Letter case tells no two names apart."""
        counts: dict[Topic, dict[str, Counter[str]]] = {topic: {} for topic in TOPICS}
        spelt: dict[tuple[Topic, str], str] = {}
        # Noised labels are in lower case, so the others' spelling comes first.
        for site, survey in sorted(self.sites.items(), key=lambda pair: bool(pair[1].cost)):
            for topic, own in survey.counts.items():
                for told, count in own.items():
                    for name in told.split(BETWEEN_NAMES) if topic in ("leads", "fields") else [told]:
                        shown = "".join(filter(str.isprintable, name))
                        shown = spelt.setdefault((topic, shown.casefold()), shown)
                        counts[topic].setdefault(shown, Counter())[site] += count
        return {topic: {name: own[name] for name in sorted(own, key=_order)} for topic, own in counts.items()}

    def _of_site(self, topic: Topic, site: str) -> dict[str, int]:
        return {name: own[site] for name, own in self._counts[topic].items() if site in own}

    def _telling(self, topic: Topic) -> list[str]:
        return [site for site, own in self.sites.items() if topic in own.counts]

    def _rows(self, topic: Topic) -> Iterable[tuple[str, Counter[str]]]:
        """Leads with the same counts share a row."""
        if topic != "leads":
            return self._counts[topic].items()
        groups: dict[frozenset[tuple[str, int]], list[str]] = {}
        for lead, own in self._counts[topic].items():
            groups.setdefault(frozenset(own.items()), []).append(lead)
        return [(_leads(leads), self._counts[topic][leads[0]]) for leads in groups.values()]

    def _cell(self, site: str, count: int | None) -> str:
        survey = self.sites[site]
        if count is None:
            return f"<{survey.least}"
        return f"~{count:,}" if survey.cost else f"{count:,}"

    def _lacking(self, topic: Topic, noun: str, advice: str) -> Iterator[str]:
        # Every patient has leads, so a site that shows none is too small to say.
        told = [site for site in self._telling(topic) if topic != "leads" or self._of_site(topic, site)]
        lacking = {
            name: ", ".join(s for s in told if s not in own) for name, own in self._counts[topic].items()
        }
        groups = _names_by(lacking)
        for sites, names in groups.items():
            subject = f"The {noun}s {names} are" if ", " in names else f"The {noun} {names} is"
            yield f"{subject} missing or too rare to tell at {sites}." + f" {advice}" * (
                sites == [*groups][-1]
            )

    def _advice_on_leads(self) -> str:
        told = {site for own in self._counts["leads"].values() for site in own}
        if common := [lead for lead, own in self._counts["leads"].items() if own.keys() == told]:
            return f"For those that all have, add {shlex.join(['--set', f'leads={json.dumps(common)}'])}."
        return "No lead is at all sites, so choose a run's sites with runtime.sites."

    def _spelt_alike(self) -> Iterator[str]:
        """A site that has both of two labels means two things by them."""
        labels = self._counts["labels"]
        for pair in combinations(labels, 2):
            rarer, commoner = sorted(pair, key=lambda name: (len(labels[name]), labels[name].total()))
            letters = [re.sub(r"[\W_]", "", name.casefold()) for name in pair]
            if (
                labels[rarer].keys().isdisjoint(labels[commoner])
                and SequenceMatcher(None, letters[0], letters[1]).ratio() >= ALIKE
            ):
                here, there = (", ".join(labels[name]) for name in (rarer, commoner))
                yield (
                    f"{rarer} at {here} is spelt much like {commoner} at {there}. If they mean the same, "
                    f"start {here} with {map_options({rarer: commoner})}."
                )


def _names_by[Value](values: Mapping[str, Value | None]) -> dict[Value, str]:
    """For each value that is not empty, the names that have it."""
    distinct = dict.fromkeys(value for value in values.values() if value)
    return {value: ", ".join(name for name, own in values.items() if own == value) for value in distinct}


def _order(name: str) -> tuple[int, int, str]:
    """Standard leads as a chart has them, rates by size, and all else by the alphabet."""
    place = STANDARD_LEADS.index(name) if name in STANDARD_LEADS else len(STANDARD_LEADS)
    whole = name.partition(".")[0]
    return place, len(whole) if whole.isdecimal() else 0, name.casefold()


def _leads(names: list[str]) -> str:
    return "I to V6, all 12" if tuple(names) == STANDARD_LEADS else ", ".join(names)
