"""The simulated labels and ages, against measurements taken from the signal."""

from types import SimpleNamespace

import numpy as np
import pytest

from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.simulated import Simulated


@pytest.fixture(scope="module")
def cohort():
    dataset = Simulated(task="multilabel", patients=180)
    return [(source.site, dataset.read(source)) for source in dataset.sources(Observer())]


def measures(recording):
    peaks, rate = recording.annotations.samples, recording.rate
    rr, half = np.diff(peaks) / rate, round(0.4 * rate)
    inside = peaks[(peaks >= half) & (peaks < recording.signal.shape[1] - half)]
    beat = np.median([recording.signal[:, peak - half : peak + half] for peak in inside], 0)

    def part(lead, start, stop):
        own = beat[recording.leads.index(lead)]
        return own[half + round(start * rate) : half + round(stop * rate)] - own[half - round(0.06 * rate)]

    return {
        "AF": np.std(np.diff(rr)) / rr.mean(),
        "SB": rr.mean(),
        "STach": -rr.mean(),
        "IAVB": -part("II", -0.17, -0.11).mean(),
        "RBBB": part("V1", 0.05, 0.09).mean(),
        "LAD": -part("II", -0.05, 0.05).mean(),
        "age": -np.hypot(part("I", -0.02, 0.02), part("aVF", -0.02, 0.02)).max(),
    }


@pytest.mark.parametrize("label", Simulated(task="multilabel").classes())
def test_each_label_shows_in_the_signal(cohort, label):
    # Without a P wave there is no PR to measure.
    records = [own for _, own in cohort if label != "IAVB" or not own.findings["AF"]]
    cases, controls = (
        np.array([measures(own)[label] for own in records if own.findings[label] is value])
        for value in (True, False)
    )
    assert len(cases) > 10 and (cases[:, None] > controls).mean() > 0.9


def test_age_shows_in_the_signal(cohort):
    ages, sizes = zip(*((float(own.fields["age"]), measures(own)["age"]) for _, own in cohort), strict=True)
    assert np.corrcoef(ages, sizes)[0, 1] > 0.7
    assert {own.fields["sex"] for _, own in cohort} == {"F", "M"}


def test_labels_occur_together_and_one_hospital_did_not_record_one(cohort):
    unknown = [(site, name) for site, own in cohort for name, value in own.findings.items() if value is None]
    assert unknown == [("south", "LAD")] * 60
    assert {sum(map(bool, own.findings.values())) for _, own in cohort} >= {0, 1, 2, 3}
    assert {own.signal.shape[1] / own.rate for _, own in cohort} == {10}


def test_the_run_chooses_the_cohort_unless_the_user_did():
    def settled(targets, **options):
        dataset = Simulated(**options).settled(SimpleNamespace(task=SimpleNamespace(targets=targets)))
        return dataset.task, dataset.patients, dataset.seconds

    assert settled("class") == settled("labels", task="beats") == ("beats", 120, 120)
    assert settled("labels") == ("multilabel", 600, 10)
    assert settled("number", patients=120) == ("multilabel", 120, 10)
