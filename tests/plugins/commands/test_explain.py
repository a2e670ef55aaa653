import json
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from ecgfed_core import Catalog, EcgfedError, load_model
from ecgfed_core.contracts import Explainer
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.learning.weights import read_weights
from ecgfed_core.observer import Observer
from ecgfed_core.store.finished import reopen_data
from ecgfed_core.store.folder import RunFolder
from ecgfed_plugins import explain
from ecgfed_plugins.commands.explain import answers
from ecgfed_plugins.commands.explain.figures import PAGE_TEXT, Picture, draw
from tests.browser import browsing, swiped
from tests.support import TINY, hooks_for, stored_weights, train


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of the time."""
    monkeypatch.setattr("ecgfed_plugins.commands.explain.explaining.draw", lambda *arguments: None)
    monkeypatch.setattr("ecgfed_plugins.commands.explain.explaining.as_png", lambda figure: b"")
    monkeypatch.setattr("ecgfed_plugins.commands.explain.explaining.picture_of", lambda *_: Picture(b"", 1))


def test_twelve_leads_get_pictures_figures_and_a_page_for_a_phone(cli, record_run):
    code, output = cli("explain", record_run, "--out", "out", "--per-class", 6)
    pictures = [f"out/integrated_gradients-{name}.png" for name in ("Normal", "RBBB", "Brugada")]
    assert code == 0 and output.split()[-5:] == [*pictures, "out/integrated_gradients.json", "out/index.html"]
    assert imread(pictures[0]).std() > 0.05
    figures = json.loads(Path("out/integrated_gradients.json").read_text())
    assert max(group["cases"] for group in figures["called"].values()) == 6
    assert figures["all"]["drop"]["top"] > figures["all"]["drop"]["random"]
    assert figures["randomised_correlation"] < 0.8
    with browsing("out/index.html", width=390) as (page, requests):
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 6
        assert f"{figures['all']['lead_weights']['V1']:.0%}" in page.inner_text("#leads tr:has-text('V1')")
        assert "simulated" in page.title() and requests == []
        opening = page.locator("h1 ~ p").all_inner_texts()
        test = json.loads((record_run / "metrics.json").read_text())["test"]
        assert record_run.name in opening[0] and f"accuracy is {test['accuracy']:.3f}" in opening[1]
        assert "rust this explanation" in opening[2] and opening[2] in output
        assert "RBBB (right bundle branch block)" in page.inner_text("body")
        # The picture has 120 dots to the inch, and a point is a 72nd of one.
        shrunk = page.evaluate("Math.min(...[...document.images].map(own => own.width / own.naturalWidth))")
        assert PAGE_TEXT * 120 / 72 * shrunk >= 10
        assert swiped(page, ".wide", "tr > :first-child") == []
        for width in (1024, 1280):
            page.set_viewport_size({"width": width, "height": 900})
            assert swiped(page, ".wide", "img") is None


@pytest.mark.parametrize(
    "model", [own.name for own in Catalog().every("model") if own.name not in ("measures", "beat_shape")]
)
def test_every_model_of_beats_has_a_default_explainer(model, undrawn):
    small = {
        "rounds": 0,
        "model": model,
        "partitioner.sites": 1,
        "segmenter.before": 10,
        "segmenter.after": 22,
    }
    folder = train(TINY | {"dataset": {"name": "simulated", "patients": 4, "seconds": 8}}, small).folder
    explanation = explain(folder, per_class=1, options={"steps": 4})
    assert explanation.json == folder / "explanations/integrated_gradients.json"
    assert sum(explanation.figures["all"]["regions"].values()) == pytest.approx(1, abs=1e-4)
    assert explanation.figures["randomised_correlation"] < 0.99


@pytest.fixture(scope="module")
def attending(tmp_path_factory):
    changes = {"model": "lead_attention", "rounds": 6, "leads": ["V1", "V2", "V3"], "partitioner.sites": 1}
    dataset = {"name": "simulated", "task": "diagnosis", "patients": 60}
    return train(TINY | {"dataset": dataset}, changes, out=tmp_path_factory.mktemp("attending")).folder


@pytest.fixture
def drawn(undrawn, monkeypatch):
    """The strips of the pictures."""
    strips = []
    monkeypatch.setattr("ecgfed_plugins.commands.explain.explaining.draw", lambda own, *_: strips.extend(own))
    return strips


def test_the_default_is_faithful_where_the_model_has_attention(attending, drawn):
    explanation = explain(attending, out="out")
    drop = explanation.figures["all"]["drop"]
    assert drop["top"] > max(drop["random"] + 0.2, drop["tallest"]) and "does not" not in explanation.summary
    assert all(strip.own_shares for strip in drawn)
    assert np.ptp([strip.weights.sum(1) for strip in drawn], axis=0).max() > 0.05


@pytest.mark.parametrize("path", [None, "one.hea"])
def test_constant_lead_shares_are_the_models_and_no_patients(attending, drawn, strangers, save_wfdb, path):
    save_wfdb("one", strangers(1, task="diagnosis")[0])
    explanation, model = explain(attending, path, explainer="attention", out="out"), load_model(attending)
    learnt = model.network.lead_weights(torch.zeros(1, 3, model.shape.samples))[0].tolist()
    assert list(explanation.figures["all"]["lead_weights"].values()) == pytest.approx(learnt, abs=0.002)
    assert np.ptp(learnt) > 0.02 and "no finding about any patient" in explanation.summary
    for strip in drawn:
        assert strip.weights.sum(1) == pytest.approx([1 / 3] * 3, abs=1e-4)
    assert [text.get_text() for text in draw(drawn[:1], model.shape).axes[0].texts[:3]] == ["V1", "V2", "V3"]
    assert "<th>Weight</th>" not in explanation.page.read_text()


class Window(Explainer):
    """All the weight on one step, whatever the ECG."""

    name = "window"
    step: int

    def explain(self, network, inputs, targets):
        weights = torch.zeros_like(inputs[0])
        weights[..., self.step] = 1 / weights.shape[1]
        return weights


def test_heat_that_never_moves_is_drawn_on_no_patient(attending, drawn):
    explanation = explain(attending, explainer=Window(step=100), out="out")
    assert drawn and not any(strip.weights.any() for strip in drawn)
    assert "drawn on no patient" in explanation.summary and "Try --explainer" in explanation.summary


def test_an_explainer_with_a_required_option_matters_only_when_it_is_named(attending, undrawn):
    given = {"plugins": hooks_for(Window), "out": "out", "per_class": 1}
    assert explain(attending, **given).json.name == "integrated_gradients.json"
    with pytest.raises(EcgfedError, match=r"explainer 'window': step: this has no default.*--set KEY=VALUE"):
        explain(attending, explainer="window", **given)
    explanation = explain(attending, explainer="window", options={"step": 7}, **given)
    assert explanation.figures["explainer"] == {"name": "window", "step": 7}


def test_right_and_wrong_are_the_runs_own_verdicts_on_records(record_run):
    model = load_model(record_run)
    cohort, held = reopen_data(RunFolder(record_run), model.config, Observer())
    found = {
        own.record: (own.target, own.outputs.argmax())
        for own in answers.tested_answers(model, cohort, held.test)
    }
    scored = Predictions.joined([Predictions.load(path) for path in record_run.glob("sites/*/test.*")])
    names = [cohort.record_names[record] for record in scored.records]
    assert found == dict(zip(names, zip(scored.targets, scored.outputs.argmax(1), strict=True), strict=True))


def test_a_site_explains_its_own_model_on_its_own_test_data(finished, undrawn):
    site = finished.folder / "sites/site-1"
    local = read_weights(load_model(finished.folder, site="site-1").network)
    assert np.array_equal(local, stored_weights(site / "local.safetensors"))
    explanation = explain(finished.folder, explainer="grad_cam", site="site-1", out="out", per_class=9999)
    assert explanation.figures["all"]["cases"] == len(Predictions.load(site / "test.safetensors").targets)
    assert "local model of site-1" in explanation.page.read_text()


def test_new_recordings_are_read_in_part_and_their_names_stay_text(
    cli, beat_run, strangers, undrawn, monkeypatch
):
    monkeypatch.setattr(answers, "NEW_SAMPLES", 0)
    monkeypatch.setattr(answers, "FEWEST_SAMPLES", 3600)
    (recording,), folder = strangers(1, seconds=60), Path("new")
    folder.mkdir()
    np.savetxt(folder / "<b>long.csv", 1000 * recording.signal[0], "%d")
    (folder / "empty.csv").touch()
    assert "Give --rate" in cli("explain", beat_run, folder / "<b>long.csv", "--out", "out")[1]
    read_options = ["--rate", recording.rate, "--units", "uV", "--leads", "II"]
    code, output = cli("explain", beat_run, folder, *read_options, "--out", "out")
    assert code == 0 and "<b>long: only the first" in output and "empty is unusable: empty file" in output
    beats = json.loads(Path("out/integrated_gradients.json").read_text())["all"]["cases"]
    assert beats == pytest.approx((recording.annotations.samples < 3600).sum(), abs=2)
    page = Path("out/index.html").read_text()
    assert "&lt;b&gt;long at" in page and "<b>long" not in page


def test_a_second_call_leaves_no_picture_of_the_first(record_run, strangers, save_wfdb, undrawn):
    class Even(Explainer):
        name = "even"

        def explain(self, network, inputs, targets):
            return inputs[0] * 0 + 1 / inputs[0][0].numel()

    options = {"explainer": "even", "plugins": hooks_for(Even), "out": "out"}
    assert len(explain(record_run, **options).pictures) == 3
    save_wfdb("one", strangers(1, task="diagnosis")[0])
    second = explain(record_run, "one.hea", **options)
    assert len(second.pictures) == 1 and list(Path("out").glob("*.png")) == second.pictures
    assert "cannot tell leads apart" in second.page.read_text() and "does not show" in second.summary


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--explainer attention", "explainer 'attention' needs attention weights, which model 'compact'"),
        ("--explainer measures", "explainer 'measures' needs clinical measures"),
        ("--explainer gradcam", "Did you mean 'grad_cam'?"),
        ("--set explainer.step=4", "no such option. Did you mean 'steps'?"),
        ("--site site1", "holds no site 'site1'. Did you mean 'site-1'?"),
        ("--rate 500", "are for new recordings"),
        ("--out .", "index.html would replace a file that is no explanation"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(cli, finished, arguments, complaint):
    Path("index.html").write_text("mine")
    code, output = cli("explain", finished.folder, *arguments.split())
    assert code == 1 and complaint in output
    assert Path("index.html").read_text() == "mine" and not (finished.folder / "explanations").exists()
