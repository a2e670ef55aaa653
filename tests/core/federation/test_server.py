from dataclasses import replace

import numpy as np
import pytest

from benchmarks import faults
from ecgfed_core import EcgfedError
from ecgfed_core.federation import link, wire
from ecgfed_core.federation.messages import Report
from ecgfed_core.federation.site import Site
from ecgfed_core.storage import cell
from tests.support import TINY, history, model_bytes, stored_weights, train


def mean_of_local_models(result, sites):
    models = [stored_weights(result.folder / "sites" / site / "local.safetensors") for site in sites]
    return np.average(models, 0, [result.metrics["sites"][site]["train_beats"] for site in sites])


def global_model(result):
    return stored_weights(result.folder / "server" / "global.safetensors")


def test_the_model_is_the_size_weighted_mean_and_every_site_holds_it(finished):
    sites = list(finished.metrics["sites"])
    np.testing.assert_allclose(global_model(finished), mean_of_local_models(finished, sites), atol=1e-6)
    for site in sites:
        assert (finished.folder / "sites" / site / "model.safetensors").read_bytes() == model_bytes(finished)


def test_one_site_is_central_training():
    result = train(TINY, {"partitioner.sites": 1})
    np.testing.assert_allclose(global_model(result), mean_of_local_models(result, ["site-0"]), atol=1e-6)
    assert result.metrics["test"]["accuracy"] > 0.8


def test_sealing_changes_the_bytes_and_not_the_model(finished):
    sealed = train(TINY, {"transport": "rsa4096"})
    assert model_bytes(sealed) == model_bytes(finished)
    assert sealed.metrics["traffic"]["upload_bytes"] > finished.metrics["traffic"]["upload_bytes"]


def test_a_fraction_of_the_sites_trains_each_round():
    result = train(TINY, {"aggregator.fraction": 0.6, "partitioner.sites": 5, "rounds": 4})
    drawn = [
        tuple(row["site"] for row in history(result) if (row["round"], row["status"]) == (number, "trained"))
        for number in "1234"
    ]
    assert {len(sites) for sites in drawn} == {3} and len(set(drawn)) > 1
    np.testing.assert_allclose(global_model(result), mean_of_local_models(result, drawn[-1]), atol=1e-6)


def test_a_site_that_missed_rounds_catches_up():
    away = {"name": "faulty", "fault": "away", "first": 1, "last": 3, "workers": 1}
    result = train(TINY, {"runtime": away, "rounds": 4}, plugins=[faults])
    assert [row["status"] for row in history(result, "site-1")] == ["missed"] * 3 + ["trained"]
    assert (result.folder / "sites/site-1/model.safetensors").read_bytes() == model_bytes(result)
    assert list((result.folder / "server/changes").iterdir()) == []


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (lambda report: {"update": np.full(len(report.update) // 4, np.nan, "f4").tobytes()}, "rejected"),
        (lambda report: {"update": np.full(len(report.update) // 4, np.inf, "f4").tobytes()}, "rejected"),
        (lambda report: {"update": report.update[:-4]}, "rejected"),
        (lambda report: {"update": None}, "rejected"),
        (lambda report: {"validation": {"confusion": [[1], [2, 3]]}}, "missed"),
    ],
)
def test_a_bad_report_never_reaches_the_model(monkeypatch, spoil, status):
    honest = Site._report

    def report(site, number, *rest):
        sound = honest(site, number, *rest)
        return sound.model_copy(update=spoil(sound)) if (site.name, number) == ("site-1", 3) else sound

    monkeypatch.setattr(Site, "_report", report)
    result = train(TINY)
    assert [row["status"] for row in history(result, "site-1")] == ["trained", "trained", status]
    np.testing.assert_allclose(
        global_model(result), mean_of_local_models(result, ["site-0", "site-2"]), atol=1e-6
    )


def test_a_reply_replayed_from_an_earlier_round_is_refused(monkeypatch):
    send, first = link.Link.send, {}

    def replaying(self, content, number, recipient):
        sealed = send(self, content, number, recipient)
        replay = isinstance(content, Report) and self._party == "site-1" and number < 3
        return first.setdefault("reply", sealed) if replay else sealed

    monkeypatch.setattr(link.Link, "send", replaying)
    rows = history(train(TINY, {"transport": "rsa4096"}), "site-1")
    assert [row["status"] for row in rows] == ["trained", "missed", "trained"]
    assert "another run, round" in rows[1]["reason"]


def test_training_that_diverges_everywhere_is_an_error():
    with pytest.raises(EcgfedError, match=r"diverged.*learning_rate"):
        train(TINY, {"train.optimizer": "sgd", "train.learning_rate": 1e30})


def test_sites_that_disagree_on_the_data_are_named(monkeypatch):
    greet = Site.greet

    def other_leads(site, *arguments):
        if site.name == "site-2":
            site.cohort = replace(site.cohort, shape=site.cohort.shape.model_copy(update={"leads": ["V1"]}))
        return greet(site, *arguments)

    monkeypatch.setattr(Site, "greet", other_leads)
    with pytest.raises(EcgfedError, match=r"site-2 has leads \['V1'\], but site-0 has \['II'\]"):
        train(TINY)


def test_flower_is_told_not_to_call_home():
    from flwr.supercore import telemetry

    assert wire and telemetry.FLWR_TELEMETRY_ENABLED == "0"


def test_text_in_a_csv_is_never_a_formula():
    assert [cell(value) for value in ("=1+1", "@a", "site-0", -0.5, None)] == [
        "'=1+1",
        "'@a",
        "site-0",
        "-0.5",
        None,
    ]
