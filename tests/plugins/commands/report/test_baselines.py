import shutil

import numpy as np

from benchmarks.parties import write_hospitals
from tests.support import TINY, model_bytes, train

# Nearly every beat of a class goes to one site, so that a site alone has much to miss.
SKEWED = {"split.by": "beat", "partitioner": {"name": "dirichlet", "sites": 3, "alpha": 0.3}, "rounds": 4}


def supports(scores):
    return np.sum(scores["confusion"], 1).tolist()


def test_all_three_are_scored_on_each_sites_own_test_set_and_the_run_is_unchanged(tmp_path, cli):
    plain = train(TINY, SKEWED, out=tmp_path / "run")
    weights = model_bytes(plain)
    code, output = cli("run", plain.folder, "--resume", "--set", "baselines=true", "--set", "report=true")
    metrics = train(plain.folder, resume=True).metrics
    assert code == 0 and "Alone" in output and model_bytes(plain) == weights
    assert {
        key: value for key, value in metrics.items() if key not in ("baselines", "joining")
    } == plain.metrics
    for name, site in metrics["sites"].items():
        for kind in ("alone", "pooled"):
            assert supports(metrics["baselines"][kind]["sites"][name]) == supports(site["test"])
    alone, pooled = (metrics["baselines"][kind]["test"] for kind in ("alone", "pooled"))
    assert alone["confusion"] != pooled["confusion"] and pooled["accuracy"] > 0.9
    assert "Was joining worth it?" in (plain.folder / "report.html").read_text()
    assert not (plain.folder / "baselines").exists()


def test_a_site_alone_cannot_find_a_class_that_it_never_trained_on(tmp_path):
    write_hospitals(tmp_path, "ab", 30)
    for patient in sorted((tmp_path / "b" / "RBBB").iterdir())[1:]:
        shutil.rmtree(patient)
    rows = (tmp_path / "manifest.csv").read_text().splitlines()
    kept = [row for row in rows if row == rows[0] or (tmp_path / row.partition(",")[0]).exists()]
    (tmp_path / "manifest.csv").write_text("\n".join(kept))
    overrides = {
        "partitioner": "by_site",
        "rounds": 8,
        "train.learning_rate": 0.003,
        "baselines": True,
        "final_model": False,
        "runtime.workers": 2,
    }
    metrics = train(TINY, overrides | {"split": {"folds": 2, "validation": 0.0}}, data=tmp_path).metrics
    # Site b has one case, which is never in training when it is tested.
    recall = {
        kind: own["sites"]["b"]["per_class"]["RBBB"]["recall"] for kind, own in metrics["baselines"].items()
    }
    assert recall == {"alone": 0.0, "pooled": 1.0}
    assert supports(metrics["baselines"]["alone"]["test"]) == supports(metrics["test"]) == [30, 16]


def test_with_one_site_alone_and_pooled_are_one_model_and_privacy_is_kept():
    privacy = {"name": "opacus", "epsilon": 8.0, "repeatable_noise": True}
    metrics = train(TINY, {"partitioner.sites": 1, "baselines": True, "privacy": privacy}).metrics
    assert metrics["baselines"]["alone"] == metrics["baselines"]["pooled"]
    assert any("does not cover their scores" in note for note in metrics["notes"])
    clear = train(TINY, {"partitioner.sites": 1, "baselines": True}).metrics
    assert clear["baselines"]["alone"] != metrics["baselines"]["alone"]
