"""A run's model card: what the model is for, what it was made from, how well it does and where it may not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ecgfed_core import counted, describe_privacy
from ecgfed_plugins.commands.report.class_names import describe_weakest, spelt_out, weakest
from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.markdown import as_markdown
from ecgfed_plugins.commands.report.sections import Cell, Section, Table, count, scored
from ecgfed_plugins.shared.notice import NOTICE
from ecgfed_plugins.shared.scores.tables import PER_CLASS, PER_LABEL

SIMULATED = "These ECGs are simulated, so nothing on this card says anything about real patients."


@dataclass(frozen=True)
class Card:
    """`config` and `notes` are redacted. `summaries` has what each plugin says of itself."""

    run: Contents
    config: Mapping[str, Any]
    notes: Mapping[str, Sequence[str]]
    meanings: Mapping[str, str]
    summaries: Mapping[tuple[str, str], str]

    def text(self, flow: Section, findings: Sequence[Section]) -> str:
        config, metrics = self.config, self.run.metrics
        title = f"Model card: {config['model']['name']} on {' + '.join(self._names('dataset'))}"
        opening = [f"{NOTICE}.", SIMULATED * metrics["simulated_data"]]
        if "fold" in config["split"]:
            opening.append("This is fold {fold} alone, of {folds} counted from 0.".format(**config["split"]))
        sections = [self._use(), self._data(), flow, self._protection(), self._training(), self._scores()]
        return as_markdown(title, opening, [*sections, *findings, self._limits()])

    def _names(self, point: str) -> list[str]:
        tables = self.config.get(point, [])
        return [table["name"] for table in (tables if isinstance(tables, list) else [tables])]

    def _described(self, point: str) -> Iterator[str]:
        for name in self._names(point):
            yield f"The {point} is {name}. {self.summaries.get((point, name), '')}"

    def _use(self) -> Section:
        run, config = self.run, self.config
        names = ", ".join(spelt_out(name, self.meanings) for name in run.metrics["classes"])
        answers = {
            "class": f"It chooses one of these classes: {names}.",
            "labels": f"It gives a probability and a yes or no for each of these labels: {names}.",
            "number": f"It estimates {names}.",
            "other": f"Its outputs are {names}.",
        }
        fields = config["model"].get("fields")
        reads = f"The model reads ECG lead{'s' * (len(config['leads']) > 1)} {', '.join(config['leads'])}"
        reads += f", resampled to {config['rate']:g} Hz" if "rate" in config else ""
        reads += f", and also {', '.join(fields)}" if isinstance(fields, list) and fields else ""
        purpose = (
            "It is meant for research on ECGs like those below. It must not be used to diagnose, treat or "
            "triage a patient."
        )
        return Section("Intended use", [f"{reads}. {answers[run.scoring.targets]}", purpose])

    def _data(self) -> Section:
        run, config, split = self.run, self.config, self.config["split"]
        sites = counted(len(run.metrics["sites"]), "site")
        if not run.is_deployed:
            held = f"One machine simulated {sites}. {' '.join(self._described('partitioner'))}"
        else:
            held = f"The data stayed at real sites, and this card has the figures of {sites}."
        if "named" in split:
            parted = f"The test set is that of the named split {run.metrics['split']}."
        elif "folds" in split:
            parted = f"The data is split by {run.metrics['split']} into {split['folds']} folds."
        else:
            parted = f"The data is split by {run.metrics['split']}, with {split['test']:.0%} for the test."
        parted += f" The share asked for validation is {split['validation']:.0%}."
        if split.get("tune_on") == "training":
            parted += " Thresholds and calibration were fitted on the training patients."
        prepared = [*self._described("filter")] if "filter" in config else []
        return Section("Data", [*self._described("dataset"), held, parted, *prepared])

    def _protection(self) -> Section:
        if privacy := self.run.metrics["privacy"]:
            noise = self.config["privacy"].get("noise")
            said = f"Training used differential privacy: {describe_privacy(privacy)}"
            said += f", with {noise} noise." if noise in ("local", "shared") else "."
        else:
            said = "Training used no differential privacy, so the model may reveal who was in its data."
        return Section("Protection", [*self._described("transport"), said], self.notes["privacy"])

    def _training(self) -> Section:
        config, metrics, train = self.config, self.run.metrics, self.config["train"]
        batch = "all of a site's data" if train["batch_size"] == "all" else train["batch_size"]
        settings = {
            "Trained weights": count(metrics["traffic"]["weights"]),
            "Rounds": config["rounds"],
            "Epochs in a round": train["epochs"],
            "Batch size": batch,
            "Optimiser": train["optimizer"],
            "Learning rate": f"{train['learning_rate']:g}, {train['schedule']}",
            "Loss": " + ".join(self._names("loss")),
            "Aggregator": " + ".join(self._names("aggregator")),
            "Started from": "another run's model" if "init_from" in config else None,
            "Seed": config["seed"],
            "Software": ", ".join(f"{name} {own}" for name, own in config.get("versions", {}).items()),
        }
        rows = [[Cell(name), Cell(str(value))] for name, value in settings.items() if value not in (None, "")]
        paragraphs = [*self._described("model"), *self._described("task")]
        if "final_model" in metrics:
            paragraphs.append(
                "The final model was trained on all patients, so none is left to test it. The scores below "
                "are those of the folds' models, which were trained in the same way."
            )
        paragraphs.append("Every other setting is in config.toml.")
        return Section("Model and training", paragraphs, tables=[Table("", ["Setting", "Value"], rows)])

    def _scores(self) -> Section:
        run, scoring, test = self.run, self.run.scoring, self.run.metrics["test"]
        if not scoring.has_scores(test):
            return Section("Scores", ["The run has no test scores."], self.notes["scores"])
        intervals = run.intervals_of(test)
        said = f"These are on {'simulated ' * run.metrics['simulated_data']}test {test['unit']}s"
        said += ", each scored by the fold that did not train on it." if run.folds else "."
        overall = [[Cell(title), scored(test, key, intervals)] for key, title in scoring.titles.items()]
        tables = [Table("", ["Score", "Value"], overall), *self._by_class(intervals), *self._by_site()]
        paragraphs = [f"{said} {run.about_intervals}", describe_weakest(run.metrics, self.meanings)]
        return Section("Scores", paragraphs, [intervals.get("withheld") or "", *self.notes["scores"]], tables)

    def _by_class(self, intervals: Mapping[str, Any]) -> Iterator[Table]:
        metrics, kinds = self.run.metrics, {"class": ("Class", PER_CLASS), "labels": ("Label", PER_LABEL)}
        if self.run.scoring.targets in kinds:
            (heading, titles), lowest = kinds[self.run.scoring.targets], weakest(metrics)
            rows = [
                [
                    Cell(name, "weakest" * (name in lowest)),
                    Cell(count(None if row.get("known") == 0 else row["support"])),
                    *(scored(row, key, intervals.get("per_class", {}).get(name)) for key in titles),
                ]
                for name, row in metrics["test"]["per_class"].items()
            ]
            yield Table("", [heading, "Cases", *titles.values()], rows)

    def _by_site(self) -> Iterator[Table]:
        run, keys = self.run, self.run.scoring.headline
        if len(sites := run.metrics["sites"]) > 1:
            rows = [
                [Cell(name), *(scored(site["test"], key, run.intervals_of(site["test"])) for key in keys)]
                for name, site in sites.items()
            ]
            caption = "Each site is scored on its own test set, with the model that it uses."
            yield Table(caption, ["Site", *(run.scoring.titles[key] for key in keys)], rows)

    def _limits(self) -> Section:
        metrics = self.run.metrics
        limits = [
            SIMULATED * metrics["simulated_data"],
            "The same people are in training and test, so scores overstate what to expect on new patients."
            * (metrics["split"] == "beat"),
            "No hospital outside the training is scored here. Other patients and devices may do worse."
            * (not metrics.get("external") and not metrics.get("left_out")),
            "The scores here are not broken down by sex, age or any other group."
            * (not metrics["test"].get("groups")),
            "The scores are of one seed and of stored ECGs. The model has not been tried in care.",
            "The labels are the data's own, and any errors in them are in the scores too.",
        ]
        return Section("Limits", caveats=[*limits, *self.notes["other"]])
