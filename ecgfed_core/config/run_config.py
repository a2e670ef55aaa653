"""A run, fully resolved: its settings and one configured plugin for each hook point."""

import json
from collections.abc import Iterator
from typing import Any, Self

from ecgfed_core import contracts
from ecgfed_core.config.combinations import declared, overrides, ruled_out_by, unmet_needs
from ecgfed_core.config.settings import Settings
from ecgfed_core.contracts import Plugin, Shape
from ecgfed_core.errors import did_you_mean

ONE_STEP = {
    "batch_size": "all",
    "epochs": 1,
    "optimizer": "sgd",
    "optimizer_options": {},
    "weight_decay": 0.0,
    "clip_norm": None,
}


class RunConfig(Settings):
    task: contracts.Task
    dataset: contracts.Dataset
    filter: contracts.Filter
    segmenter: contracts.Segmenter
    partitioner: contracts.Partitioner
    model: contracts.Model
    loss: contracts.Loss
    privacy: contracts.Privacy
    aggregator: contracts.Aggregator
    suspension: contracts.Suspension
    transport: list[contracts.Transport]
    explainer: contracts.Explainer | None = None
    runtime: contracts.Runtime

    @property
    def lead_names(self) -> list[str]:
        return self.leads or list(self.dataset.default_leads())

    @property
    def shape(self) -> Shape:
        return self.sized(self.task.shape(self))

    def sized(self, shape: Shape) -> Shape:
        """The shape with the size of each input that the task offers."""
        sizes = {name: list(spec.size) for name, spec in self.task.inputs(self, shape).items()}
        return shape.model_copy(update={"sizes": sizes})

    @property
    def plugins(self) -> list[Plugin]:
        """With a list of datasets or aggregators both as a whole and one by one."""
        values = (item for _, value in self for item in (value if isinstance(value, list) else [value]))
        wholes = [value for value in values if isinstance(value, Plugin)]
        return [own for whole in wholes for own in (whole, *(m for m in whole.members() if m is not whole))]

    def table(self) -> dict[str, Any]:
        """The run as a run file would spell it, with every default filled in."""
        table = self.model_dump(include=set(Settings.model_fields), exclude_none=True)
        table |= {point: plugin.table() for point, plugin in self if isinstance(plugin, Plugin)}
        table |= {key: table["task"].pop(key) for key in self.task.top_level_options if key in table["task"]}
        return table | {"leads": self.lead_names, "transport": [layer.table() for layer in self.transport]}

    def with_split(self, **changes: Any) -> Self:
        return self.model_copy(update={"split": self.split.model_copy(update=changes)})

    def leaving_out(self, site: str) -> Self:
        """The run that gives this site its external test. No part of a cross-validation is held out of it."""
        whole = self.with_split(folds=None, fold=None, test=0.0) if self.split.folds else self
        return whole.with_split(leave_out=site).model_copy(update={"baselines": False, "adapt": False})

    def rules_out(self, capability: contracts.Capability) -> bool:
        return any(capability in ruled_out_by(plugin) for plugin in self.plugins)

    def unmet_needs(self, plugin: Plugin) -> list[str]:
        """What the plugin, whether or not it is the run's own, needs and would not get in this run."""
        return list(unmet_needs(plugin, self.plugins))

    def settled(self) -> Self:
        changes = {point: value.settled(self) for point, value in self if isinstance(value, Plugin)}
        return self.model_copy(
            update=changes | {"transport": [layer.settled(self) for layer in self.transport]}
        )

    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for plugin in self.plugins for note in self._said_by(plugin, "notes")))

    def problems(self) -> Iterator[str]:
        """Why these plugins, each valid alone, cannot run together."""
        for plugin in self.plugins:
            yield from self.unmet_needs(plugin)
            # A task speaks of keys at the top of the file.
            speaker = "" if plugin is self.task else f"{plugin.title}: "
            yield from (speaker + problem for problem in self._said_by(plugin, "problems"))
        if self.loss.targets != self.task.targets:
            own = self.task.defaults().get("loss")
            way_out = f"Use one for '{self.task.targets}'" + (f', such as loss = "{own}".' if own else ".")
            kind = self.loss.targets
            yield f"{self.loss.title} is for '{kind}' targets, unlike {self.task.title}. {way_out}"
        named, known = self.split.named, self.dataset.named_splits()
        if named is not None and named not in known:
            yield f"split.named: {self.dataset.title} has no split '{named}'. {did_you_mean(named, known)}"
        if self.split.tune_on == "training" and self.privacy.promise():
            yield (
                f"split.tune_on: {self.privacy.title} lets no scores of training patients leave a site. "
                'Set split.tune_on = "validation", and split.validation above 0.'
            )
        yield from self._input_problems()
        if self.external_test or self.split.leave_out:
            yield from self._external_problems()
        if (promise := self.privacy.promise()) and promise.trusts_other_sites:
            yield from self._shared_noise_problems()
        layers = [layer.name for layer in self.transport]
        if len(set(layers)) < len(layers):
            yield "transport: a transport is listed twice. Remove one."
        for layer in self.transport[1:]:
            if contracts.PLAINTEXT_UPDATES in ruled_out_by(layer):
                yield f"{layer.title} works on updates, so it must come before '{layers[0]}' in the list."

    def _external_problems(self) -> Iterator[str]:
        key = "split.leave_out" if self.split.leave_out else "external_test"
        if self.privacy.promise():
            yield (
                f"{key} cannot go with {self.privacy.title}: each site that is left out would take another "
                f"run, and spend epsilon again. Remove {key}, or the privacy."
            )
        if self.split.by != "patient":
            yield f'{key} tests on patients that no other site has seen. Set split.by = "patient".'
        if self.split.named:
            yield f'{key} tests on a site, and not on a named split. Set split.named = "none".'
        if self.split.leave_out and self.baselines:
            yield "a site that is left out cannot train alone. Remove baselines, or use external_test."

    def _shared_noise_problems(self) -> Iterator[str]:
        if not self.rules_out(contracts.PLAINTEXT_UPDATES):
            yield (
                "shared noise protects only the sum, so no one may read a single update. "
                'Set transport = ["tenseal", "rsa4096"].'
            )
        if changes := [key for key, value in ONE_STEP.items() if getattr(self.train, key) != value]:
            settings = (
                f"train.{key} = {json.dumps(ONE_STEP[key]).replace('null', '"none"')}" for key in changes
            )
            yield f"shared noise takes one plain step a round on all data. Set {', '.join(settings)}."
        for part in self.aggregator.members():
            if any(overrides(part, contracts.Aggregator, method) for method in ("weight", "site_weight")):
                yield f"{part.title} weights the sites, and shared noise needs all alike. Choose another."
            if overrides(part, contracts.Aggregator, "correction"):
                yield f"{part.title} corrects local models, and shared noise has none. Choose another."

    def _input_problems(self) -> Iterator[str]:
        offered = self.task.inputs(self, self.task.shape(self))
        for name in (name for name in self.model.inputs() if name not in offered):
            yield (
                f"{self.model.title} takes '{name}', and {self.task.title} offers only "
                f"{', '.join(offered)}. Choose another model."
            )
        wide = any(offered[name].whole_record for name in self.model.inputs() if name in offered)
        if wide and not self.unmet_needs(self.model):
            needs = {contracts.WHOLE_RECORD: "Choose a model that sees one example at a time."}
            yield from unmet_needs(self.model, self.plugins, needs)

    def _said_by(self, plugin: Plugin, method: str) -> list[str]:
        return list(dict.fromkeys(line for own in declared(plugin, method, self) for line in own))
