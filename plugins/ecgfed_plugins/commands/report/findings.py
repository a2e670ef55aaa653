"""What a run may add to its scores. Each is a section of the report and of the card, if the run has it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.scoring import in_a_sentence
from ecgfed_plugins.commands.report.sections import Cell, Section, Table, count, scored
from ecgfed_plugins.shared.scores.operating_point import achieved, describe_operating_point, points_in
from ecgfed_plugins.shared.scores.reliability import RELIABILITY_SCORES
from ecgfed_plugins.shared.scores.tables import group_remarks

MOST_SITES, MOST_POINTS_BY_SITE = 100, 3
_VERDICTS = {"better": "Yes", "worse": "No", "unclear": "Unclear"}
_RATES = {"recall": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}


def findings(run: Contents, on_joining: Sequence[str]) -> dict[str, Section]:
    """`on_joining` are the run's notes on its baselines."""
    found = {
        "joining": _joining(run, on_joining),
        "models": _models(run),
        "external": _external(run),
        "points": _operating_points(run),
        "calibration": _calibration(run),
        "groups": _groups(run),
    }
    return {name: section for name, section in found.items() if section}


def _on_intervals(run: Contents, tables: Sequence[Table]) -> list[str]:
    if run.metrics["privacy"] or not tables:
        return []
    return ["Ranges are 95% intervals. A score has none where it rests on too few patients."]


def _joining(run: Contents, notes: Sequence[str]) -> Section | None:
    if not (entries := run.metrics.get("joining")):
        return None
    scoring = run.scoring

    def gain(entry: Mapping[str, Any]) -> Cell:
        ends = " to ".join(f"{end:+z.3f}" for end in entry["interval"] or ())
        return Cell("n/a" if entry["difference"] is None else f"{entry['difference']:+z.3f}", ends)

    rows = [
        [Cell(name), Cell(_VERDICTS[own["verdict"]]), gain(own), Cell(count(own["patients"]))]
        for name, own in entries.items()
    ]
    caption = (
        f"The change is the site's {in_a_sentence(scoring.titles[scoring.leading])} after joining, less that "
        f"when it trains alone{', so below 0 is better' * scoring.lower_is_better}."
    )
    caveat = (
        "Each interval is a paired 95% one: both models are scored on the same draws of the site's test "
        "patients. It leaves out the luck of training, as this is one seed."
    )
    answers = [own["answer"] for own in entries.values()][:MOST_SITES]
    table = Table(caption, ["Site", "Worth it?", "Change", "Test patients"], rows)
    return Section("Was joining worth it?", answers, [caveat, *notes], [table])


def _models(run: Contents) -> Section | None:
    sites = {name: site for name, site in run.metrics["sites"].items() if "model" in site}
    if not sites:
        return None
    key, uses = run.scoring.leading, {"shared": "the shared model", "adapted": "its own adapted model"}
    choices = {name: (site["model"], site.get("model_reason") or "") for name, site in sites.items()}
    if len(sites) > 1 and len(alike := set(choices.values())) == 1:
        choices = {"Each site": alike.pop()}
    paragraphs = [
        f"{name} uses {uses.get(model, 'the shared model in some folds and its own in others')}. {reason}"
        for name, (model, reason) in choices.items()
    ]
    rows = [
        [
            Cell(name),
            *(scored(own, key, run.intervals_of(own)) for own in (site["shared_test"], site["test"])),
        ]
        for name, site in sites.items()
        if site.get("shared_test")
    ]
    table = Table(f"{run.scoring.axis(key, 'Test')}.", ["Site", "Shared model", "Model in use"], rows)
    caveat = "A site's scores are those of the model that it uses. The run's own are the shared model's."
    return Section(
        "Which model each site uses", paragraphs[:MOST_SITES], [caveat] * bool(rows), [table] * bool(rows)
    )


def _external(run: Contents) -> Section | None:
    if not (entries := run.metrics.get("external")):
        return None
    scoring, sites = run.scoring, run.metrics["sites"]
    columns = {
        "Left out": {name: own.get("test") for name, own in entries.items()},
        "Left out, others pooled": {name: own.get("pooled") for name, own in entries.items()},
        "Took part": {name: sites[name]["test"] for name in entries if name in sites},
    }
    shown = {title: tests for title, tests in columns.items() if any(tests.values())}

    def row(name: str, key: str) -> list[Cell]:
        tests = (own.get(name) for own in shown.values())
        return [Cell(name), *(scored(test, key, run.intervals_of(test)) for test in tests)]

    tables = [
        Table(f"{scoring.axis(key)}.", ["Site", *shown], [row(name, key) for name in entries])
        for key in scoring.headline
    ]
    said = (
        "Each site was left out in turn. The others trained a model without it, which was scored on all of "
        "its patients. That is what a hospital that did not join could expect."
    )
    caveats = [
        "The last column is of the site's test patients alone, so the columns are of different people."
    ]
    return Section("External test", [said], [*caveats, *_on_intervals(run, tables)], tables)


def operating_points(run: Contents) -> list[Mapping[str, Any]]:
    """An older folder may only say what was asked."""
    asked = run.config.get("operating_point")
    return points_in(run.metrics) or ([achieved(run.metrics, **asked)] if isinstance(asked, dict) else [])


def _operating_points(run: Contents) -> Section | None:
    if not (points := operating_points(run)):
        return None

    def row(name: str, own: Mapping[str, Any]) -> list[Cell]:
        intervals = None if run.metrics["privacy"] else own.get("intervals")
        met = {True: "met", False: "missed", None: "unclear" if run.is_noised else "untested"}[own["met"]]
        sizes = [Cell(count(own[key])) for key in ("cases", "controls")]
        return [Cell(name), Cell(met), *(scored(own, key, intervals) for key in _RATES), *sizes]

    def asked(point: Mapping[str, Any]) -> str:
        rate = "sensitivity" if point.get("asked_sensitivity") else "specificity"
        return f"{point['label']} at {rate} {point[f'asked_{rate}']:g}"

    def places(point: Mapping[str, Any]) -> Iterator[list[Cell]]:
        yield from (row(name, own) for name, own in point["sites"].items())
        if len(point["sites"]) > 1:
            yield row("These sites together", point)
        for number, fold in enumerate(run.metrics.get("folds", ())):
            yield from (
                row(f"Fold {number}", own) for own in points_in(fold) if own["label"] == point["label"]
            )

    headings = ["Result", *_RATES.values(), "Cases", "Controls"]
    if len(points) <= MOST_POINTS_BY_SITE:
        tables = [Table(f"{asked(point)}.", ["Where", *headings], list(places(point))) for point in points]
        paragraphs = list(map(describe_operating_point, points))
    else:
        tables = [Table("", ["Asked", *headings], [row(asked(point), point) for point in points])]
        paragraphs = [
            f"The model met {sum(bool(own['met']) for own in points)} of {len(points)} operating points."
        ]
    caveats = [
        "Each threshold was chosen before the test. Only sites that have cases count here, since other "
        "sites' controls can be easy for the wrong reason.",
        "PPV and NPV are the positive and the negative predictive value. They hold only where cases are as "
        "common as here.",
    ]
    title = f"Operating point{'s' * (len(points) > 1)}"
    return Section(title, paragraphs, caveats, [table for table in tables if table.rows])


def _calibration(run: Contents) -> Section | None:
    test = run.metrics["test"]
    if not test.get("reliability") or test.get("brier") is None:
        return None
    rows = [
        [Cell(name), *(scored(own, key) for key in RELIABILITY_SCORES)]
        for name, own in (*test["reliability"].items(), ("Mean", test))
    ]
    fitted = any(own.get("calibration") for own in (run.metrics, *run.metrics.get("folds", ())))
    said = (
        f"On test {test['unit']}s, probabilities are off by {test['calibration_error']:.3f} on average, "
        f"which is the calibration error. The Brier score, their mean squared error, is {test['brier']:.3f}. "
        f"They were {'calibrated before the test' if fitted else 'not calibrated'}."
    )
    caveat = (
        "A rare class has small errors whatever the model, and calibration changes with how common it is."
    )
    heading = "Label" if run.scoring.targets == "labels" else "Class"
    return Section(
        "Calibration", [said], [caveat], [Table("", [heading, *RELIABILITY_SCORES.values()], rows)]
    )


def _groups(run: Contents) -> Section | None:
    test, titles, keys = run.metrics["test"], run.scoring.titles, run.scoring.headline
    if "groups" not in test:
        return None

    def row(name: str, own: Mapping[str, Any]) -> list[Cell]:
        intervals = run.intervals_of(own)
        return [Cell(name), Cell(count(own["patients"])), *(scored(own, key, intervals) for key in keys)]

    tables = [
        Table("", [field, "Patients", *(titles[key] for key in keys)], [row(*own) for own in groups.items()])
        for field, groups in test["groups"].items()
        if groups
    ]
    caveat = (
        "Groups differ in their sites and in what they hold, so a gap need not be due to the group itself."
    )
    return Section("Scores by group", [], [caveat, *_on_intervals(run, tables), *group_remarks(test)], tables)
