"""`policy.toml`: which runs a site takes part in."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field, field_validator

from ecgfed_core import Catalog, EcgfedError, RunConfig, counted, did_you_mean
from ecgfed_core.contracts import Options, Privacy, PrivacyUnit
from ecgfed_plugins.commands.deploy.rules import IMPLIED, SITE_POINTS, fields_used
from ecgfed_plugins.shared.keys.roster import Document

POLICY = "policy.toml"
Topic = Literal["labels", "leads", "rates", "fields"]
TOPICS: tuple[Topic, ...] = get_args(Topic)
_TEMPLATE = """\
# This site's terms. Only the site changes this file; it is read when 'ecgfed site' starts.
format = {policy.format}

# Plugins that every run must use. Add "opacus" to insist on differential privacy,
# and "tenseal" to keep this site's updates from the server.
insist_on = {insist_on}

# Exact counts over fewer patients than this stay here, and without noise the site does not train on fewer.
fewest_patients = {policy.fewest_patients}

# The largest share of patients that may be held out. In a run with differential privacy, their figures
# leave once, with noise, and within its epsilon. In any other run, exact counts leave in every round.
most_held_out = {policy.most_held_out}

# Whether a model that this site did not train may be tested on all of its patients, as in an external test.
# Exact counts over them then leave or, with differential privacy, one noised sum.
test_all_patients = {test_all_patients}

# The columns of a manifest, or fields of a header, that a run may take as an input, predict or score by.
fields = {fields}

# Whether a private run may have this site add only its part of the noise. Its patients' epsilon then
# rests on the other sites of federation.toml, and on a server that colludes with none of them.
shared_noise = {shared_noise}

# Such a run must hold even if this many of the other sites pool what they know.
least_colluding = {policy.least_colluding}

# What 'ecgfed survey' is told, beside the number of patients. With an empty list it is told nothing.
survey = {survey}

# What a survey takes from the budget, if this policy insists on differential privacy.
survey_epsilon = {policy.survey_epsilon}
survey_delta = {policy.survey_delta}

# What a run with differential privacy must protect, and the most that all such runs may spend together.
[budget]
unit = "{policy.budget.unit}"
epsilon = {policy.budget.epsilon}
delta = {policy.budget.delta}

# What becomes of this site's labels that a run does not name. Any other such label stops the site.
# 'map' counts them as one of the run's classes, as in {{ CRBBB = "RBBB" }}.
# 'waive' leaves them out. It also takes leads and fields that most records lack, and "*" for all of these.
[labels]
map = {{}}
waive = []

# Networks in files of this site's that a run may use, each with the hash of its code. They run with
# this site's rights, so read them first. For example: "my_nets.py:Net" = "HASH"
[networks]

# The installed plugins that a run may use.
[allow]
{allow}
"""


class Budget(Options):
    unit: PrivacyUnit = "patient"
    epsilon: float = Field(8.0, ge=0)
    delta: float = Field(1e-4, ge=0, lt=1)


class Labels(Options):
    """The operator's word on labels that a run does not name."""

    map: dict[str, str] = Field({})
    waive: list[str] = Field([])

    def map_onto(self, classes: Collection[str]) -> dict[str, str]:
        """The part of `map` that takes a label outside these classes to one of them, in lower case."""
        named = {name.casefold() for name in classes}
        pairs = ((own.casefold(), name.casefold()) for own, name in self.map.items())
        return {own: name for own, name in pairs if own not in named and name in named}

    def waives(self, name: str) -> bool:
        return "*" in self.waive or name.casefold() in map(str.casefold, self.waive)

    def updated(self, other: Labels) -> Labels:
        return Labels(map=self.map | other.map, waive=self.waive + other.waive)


def map_options(pairs: Mapping[str, str]) -> str:
    """As the operator would type them."""
    return shlex.join(word for own, name in pairs.items() for word in ("--map", f"{own}={name}"))


class Policy(Document):
    insist_on: list[str] = Field(["rsa4096"])
    fewest_patients: int = Field(5, ge=1)
    most_held_out: float = Field(0.4, ge=0, lt=1)
    fields: list[str] = Field([])
    shared_noise: bool = False
    least_colluding: int = Field(1, ge=0)
    survey: list[Topic] = Field([])
    survey_epsilon: float = Field(1.0, ge=0.05, le=1000)
    survey_delta: float = Field(1e-5, ge=1e-11, le=0.1)
    test_all_patients: bool = False
    budget: Budget = Budget()
    labels: Labels = Labels()
    networks: dict[str, str] = Field({})
    allow: dict[str, list[str]]

    @field_validator("allow")
    @classmethod
    def _known_points(cls, allow: dict[str, list[str]]) -> dict[str, list[str]]:
        for point in allow.keys() - set(SITE_POINTS):
            raise ValueError(f"a site runs no '{point}'. {did_you_mean(point, SITE_POINTS).rstrip('.')}")
        return allow

    def allowed(self, point: str) -> list[str]:
        return self.allow.get(point, [IMPLIED[point]] if point in IMPLIED else [])

    def allows_field(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.fields)

    def check_installed(self, catalog: Catalog, path: Path) -> None:
        known = [name for point in SITE_POINTS for name in catalog.plugins[point]]
        for name in (name for name in self.insist_on if name not in known):
            raise EcgfedError(f"{path}: insist_on: no plugin is called '{name}'. {did_you_mean(name, known)}")
        if not catalog.plugins["task"].keys() & self.allowed("task"):
            hint = did_you_mean("".join(self.allowed("task")[:1]), catalog.plugins["task"])
            raise EcgfedError(f"{path}: allow.task names no task that is installed. {hint}")

    def insisted_privacy(self, catalog: Catalog) -> type[Privacy] | None:
        """The plugin of differential privacy that every run must use, if there is one."""
        installed = catalog.plugins["privacy"]
        for kind in (catalog.find("privacy", name) for name in self.insist_on if name in installed):
            if issubclass(kind, Privacy) and kind.promise is not Privacy.promise:
                return kind
        return None

    def objections(self, config: RunConfig) -> Iterator[str]:
        used = {plugin.name for plugin in config.plugins}
        for name in (name for name in self.insist_on if name not in used):
            yield f"its policy insists on '{name}'. Add that to the run."
        yield from self.objections_to_reading(config)
        if (promise := config.privacy.promise()) and promise.trusts_other_sites:
            yield from self._objections_to_sharing(config)
        if config.external_test or config.split.leave_out:
            for objection in self.objections_to_testing_all():
                yield f"{objection} Or remove external_test and split.leave_out."
        if round(config.split.validation + config.split.test, 9) > self.most_held_out:
            yield (
                f"its policy holds out at most {self.most_held_out:g} of its patients. "
                "Lower split.validation or split.test."
            )

    def objections_to_survey(self) -> Iterator[str]:
        if not self.survey:
            yield (
                f"its policy tells a survey nothing. Ask the site to set survey = {json.dumps(TOPICS)}, "
                f"above the first table in {POLICY}."
            )

    def objections_to_testing_all(self) -> Iterator[str]:
        if not self.test_all_patients:
            yield (
                "its policy allows no test on all of its patients. Ask the site to set "
                f"test_all_patients = true, above the first table in {POLICY}."
            )

    def objections_to_reading(self, config: RunConfig) -> Iterator[str]:
        """Those that hold whether a model is trained or only scored."""
        if "task" not in self.allow and config.shape.example != "beat":
            yield (
                "its policy allows only single labels on beats. For whole records, ask the site to add "
                f'task = ["{config.task.name}"] under [allow] in {POLICY}.'
            )
        if names := [name for name in fields_used(config) if not self.allows_field(name)]:
            yield (
                f"its policy does not let a run use the field {', '.join(names)}. Ask the site to add that "
                f"to 'fields', above the first table in {POLICY}, as in fields = {json.dumps(names)}."
            )
        if (promise := config.privacy.promise()) and promise.unit != self.budget.unit:
            yield f'its policy protects each {self.budget.unit}. Set privacy.unit = "{self.budget.unit}".'

    def _objections_to_sharing(self, config: RunConfig) -> Iterator[str]:
        if not self.shared_noise:
            yield (
                'its policy does not trust other sites with its noise. Set privacy.noise = "local", or ask '
                f"the site to set shared_noise = true, above the first table in {POLICY}."
            )
        elif getattr(config.privacy, "colluding", 0) < self.least_colluding:
            yield (
                f"its policy wants shared noise to withstand "
                f"{counted(self.least_colluding, 'colluding site')}. "
                "Raise privacy.colluding."
            )


def default_policy() -> str:
    """Allows the plugins that come with ecgfed, and no others that happen to be installed."""
    catalog = Catalog()
    allow = {
        point: [plugin.name for plugin in catalog.every(point) if plugin in catalog.bundled]
        for point in SITE_POINTS
    }
    policy = Policy(allow=allow, fields=["age", "sex"], survey=list(TOPICS))
    lines = "\n".join(f"{point} = {json.dumps(names)}" for point, names in allow.items())
    keys = ("insist_on", "fields", "shared_noise", "survey", "test_all_patients")
    spelt = {key: json.dumps(getattr(policy, key)) for key in keys}
    return _TEMPLATE.format(policy=policy, allow=lines, **spelt)
