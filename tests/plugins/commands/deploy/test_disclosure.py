"""All that a site says in a private run, with and without one patient."""

import shutil

import numpy as np
import pytest
import torch

from benchmarks.parties import CLASSES
from ecgfed_core import NOISED, Catalog, EcgfedError, outputs_of
from ecgfed_core.federation.messages import Hello, Introduction, Report
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.protocol import Consent
from ecgfed_plugins.privacy import dp_sgd
from ecgfed_plugins.privacy.clipping import Clipper
from ecgfed_plugins.privacy.opacus import Opacus
from tests.plugins.commands.deploy.visit import DP, MULTILABEL, REGRESSION, Visit

RUN = {"privacy": DP, "dataset.labels": [*CLASSES, "Brugada"], "split.validation": 0.2, "train.batch_size": 8}


@pytest.fixture
def sums(monkeypatch):
    """The held-out sums as they go into their mechanism, whose answer is fixed."""
    seen = []
    monkeypatch.setattr(Opacus, "release", lambda own, total, purpose: seen.append(total) or 0 * total + 1)
    return seen


@pytest.fixture
def visit(kits, exports, tmp_path, monkeypatch, sums):
    """The accounted mechanisms give fixed answers, so that any other difference shows."""
    release, step = dp_sgd.with_laplace_noise, Clipper.set_gradients

    def fixed_counts(*arguments):
        counts = release(*arguments)
        return counts._replace(size=20, size_raised_by=0, class_counts=[7.0] * len(counts.class_counts))

    monkeypatch.setattr(dp_sgd, "with_laplace_noise", fixed_counts)
    monkeypatch.setattr(Catalog, "run_finished", lambda catalog, job: None)
    # What is not finite stays so.
    monkeypatch.setattr(Clipper, "set_gradients", lambda clipper, total: step(clipper, total * 0 + 1))
    for patient in sorted((exports / "a").glob("*/*"), key=lambda path: path.name)[:16]:
        shutil.copytree(patient, tmp_path / "data" / patient.parent.name / patient.name)
    visit = Visit(kits, tmp_path / "data")
    visit.edit_policy("fewest_patients = 5", "fewest_patients = 2")
    return visit


def transcript(visit, run=RUN, waive=(), after_start=lambda: None):
    """Of the first run of the site's life, and of the invitation that follows it."""
    (visit.kits / "a" / "ledger.json").unlink(missing_ok=True)
    shutil.rmtree(visit.kits / "a" / "runs", ignore_errors=True)
    visit.restart({"labels": {"waive": list(waive)}})
    after_start()
    return [
        visit.invite(run),
        visit.send("query", Hello(), Introduction),
        visit.instruct("train"),
        visit.instruct("finish", 2),
        visit.send(protocol.LEAVE, protocol.Farewell(), Consent),
        visit.invite(run),
    ]


def patients_in(visit, role="train"):
    held = {key.split()[1] for key, own in visit.ledger["roles"].items() if own == role}
    return sorted(path for path in visit.data.glob("*/*") if path.name in held)


def relabel(patient, label):
    (patient.parents[1] / label).mkdir(exist_ok=True)
    return patient.rename(patient.parents[1] / label / patient.name)


def rewrite(patient, change=lambda table: table, titles=lambda header: header):
    path = patient / "resting.csv"
    header, table = path.read_text().partition("\n")[0], np.loadtxt(path, delimiter=",", skiprows=1)
    np.savetxt(path, change(table), "%.4f", ",", header=titles(header), comments="")


def with_v6(patient):
    rewrite(
        patient, lambda table: np.c_[table, table[:, 1] - table[:, 2]], lambda header: f"{header},V6 (mV)"
    )


def test_changing_adding_or_removing_a_training_patient_changes_nothing_else(visit):
    expected = transcript(visit)
    assert isinstance(expected[2], Report) and expected[2].update and NOISED in expected[3].test
    changes = [
        lambda patient: relabel(patient, "Brugada"),
        lambda patient: relabel(patient, "Unheard of"),
        lambda patient: rewrite(patient, lambda table: table * [1, 1e30, 1e30]),
        lambda patient: rewrite(patient, lambda table: table * [1, 1, 0]),
        lambda patient: (patient / "resting.csv").write_text("not an ECG"),
        shutil.rmtree,  # Read backwards, it adds one.
    ]
    patients = np.random.default_rng(0).permutation(patients_in(visit))
    for change, patient in zip(changes, patients[: len(changes)], strict=True):
        change(patient)
        assert transcript(visit) == expected


def test_held_out_patients_change_nothing_but_their_sums_and_those_by_at_most_one(visit, sums):
    expected = transcript(visit)
    validation, test = (patients_in(visit, role) for role in ("validation", "test"))
    assert len(validation) >= 2 and len(test) >= 2 and expected[1].held_out == "noised"
    assert expected[2].health is None and not np.any(expected[2].validation["confusion"])
    for patient in (validation.pop(), test.pop()):
        shutil.rmtree(patient)
    assert transcript(visit) == expected
    assert [np.linalg.norm(sums[part] - sums[part + 2]) for part in (0, 1)] == pytest.approx([1, 1])
    for patient in validation:  # Far under `fewest_patients`.
        shutil.rmtree(patient)
    relabel(test.pop(), "Brugada")
    assert transcript(visit) == expected and not sums[4].any()


def test_no_output_on_a_held_out_patient_shows_as_an_error_or_a_count(visit, monkeypatch):
    visit.edit_policy("epsilon = 8.0", "epsilon = 9.0")

    def said(output):
        monkeypatch.setattr(
            "ecgfed_core.federation.site.outputs_of",
            lambda *arguments: outputs_of(*arguments).index_fill(0, torch.tensor(0), output),
        )
        visit.begin(RUN)
        return [visit.instruct("train"), visit.instruct("finish", 2, tuned=[2e38, 0.0, 0.0])]

    expected = said(0.0)
    assert NOISED in expected[1].test
    assert said(np.nan) == expected == said(2e38)  # The last overflows only with the server's offset.


def test_one_more_newcomer_changes_no_other_newcomers_role(visit, exports):
    def roles_of_newcomers():
        ledger.write_bytes(after_one_run)
        shutil.rmtree(visit.kits / "a" / "runs")
        visit.restart()
        visit.begin(RUN)
        return {role: patients_in(visit, role) for role in ("train", "validation", "test")}

    visit.begin(RUN)
    first, after_one_run = (
        patients_in(visit, "test"),
        (ledger := visit.kits / "a" / "ledger.json").read_bytes(),
    )
    for patient in sorted((exports / "a").glob("*/*"), key=lambda path: path.name)[16:38]:
        shutil.copytree(patient, visit.data / patient.parent.name / patient.name)
    roles = roles_of_newcomers()
    newcomers = sorted({*roles["test"]} - {*first})
    visit.edit_policy("fewest_patients = 2", f"fewest_patients = {len(newcomers)}")
    shutil.rmtree(newcomers[0])
    roles["test"].remove(newcomers[0])
    assert len(newcomers) > 1 and roles_of_newcomers() == roles


@pytest.mark.parametrize(
    "task", [MULTILABEL | {"model.fields": ["age"]}, REGRESSION], ids=["labels", "number"]
)
def test_nor_does_a_patients_row_in_any_other_task(visit, task):
    rows = {
        patient.name: [
            f"{patient}/resting.csv",
            patient.name,
            patient.parent.name.replace("Normal", ""),
            "50",
        ]
        for patient in sorted(visit.data.glob("*/*"))
    }

    def of_these_rows():
        (visit.data / "manifest.csv").write_text(
            "\n".join(["path,patient,labels,age", *map(",".join, rows.values())])
        )
        return transcript(visit, RUN | task)

    expected = of_these_rows()
    assert expected[2].update and expected[3].test
    changes = [(2, "RBBB;SB"), (2, "Unheard of"), (3, ""), (3, "500"), (0, "absent.csv")]
    for (column, cell), patient in zip(changes, patients_in(visit)[: len(changes)], strict=True):
        rows[patient.name][column] = cell
    rows[patients_in(visit, "test")[0].name][2:] = "SB", "99"
    del rows[patients_in(visit, "validation")[0].name]
    assert of_these_rows() == expected


@pytest.mark.parametrize("task", [{}, MULTILABEL], ids=["class", "labels"])
def test_free_invitations_cannot_search_for_a_label(visit, task):
    def answers(waive=()):
        visit.restart({"labels": {"waive": list(waive)}})
        searches = (["Rare", "Other"], ["Rare"], ["Other"], ["Rare", "Other", "More"])
        return [visit.invite(RUN | task | {"dataset.labels": [*CLASSES, *own]}) for own in searches]

    first, without_rare, without_other, wider = expected = answers()
    assert first == wider == Consent() and without_rare == without_other and "start it again" in without_rare
    for patient in sorted(visit.data.glob("*/*"))[:2]:
        relabel(patient, "Rare")
    assert answers() == expected
    same = RUN | task | {"dataset.labels": [*CLASSES, "Rare", "Other"]}
    assert visit.invite(same | {"dataset.leads": ["V6"]}) == visit.invite(RUN | REGRESSION) == without_rare
    assert answers("*") == [Consent()] * 4


def test_a_signal_with_two_labels_is_refused_at_the_start_and_later_left_out_unsaid(visit):
    expected = transcript(visit, waive="*")
    patient = patients_in(visit)[0]
    twin = visit.data / CLASSES[1 - CLASSES.index(patient.parent.name)] / patient.name
    assert transcript(visit, waive="*", after_start=lambda: shutil.copytree(patient, twin)) == expected
    assert "Left out (the same signal as a record with another label)" in visit.log
    assert f"patient {patient.name}" not in visit.ledger["roles"]
    with pytest.raises(
        EcgfedError, match=f"same signal has two labels: Normal/{patient.name}/resting.csv and RBBB/"
    ):
        visit.restart()
    visit.edit_policy('"single_label", ', "")
    assert visit.invite(RUN | MULTILABEL | {"dataset.labels": CLASSES}) == expected[-1]


def test_a_class_of_the_run_and_the_fewest_patients_need_no_waiver(visit):
    transcript(visit)
    first, second, *rest = patients_in(visit)
    visit.edit_policy("fewest_patients = 2", f"fewest_patients = {len(rest) + 2}")
    expected = transcript(visit)
    relabel(first, "Brugada")
    shutil.rmtree(second)
    assert isinstance(expected[2], Report) and transcript(visit) == expected


def test_a_lead_that_one_patient_has_is_not_given_away(visit):
    transcript(visit)
    patient, run = patients_in(visit)[0], RUN | {"dataset.leads": ["II", "V6"]}
    stopped, waived = transcript(visit, run), transcript(visit, run, ["V6"])
    assert "has stopped" in stopped[0] and "--waive V6" in visit.log and waived[2].update
    with_v6(patient)
    assert transcript(visit, run) == stopped and transcript(visit, run, ["V6"]) == waived
    assert patients_in(visit) == [patient]


def test_a_site_that_stops_says_one_thing_whatever_the_cause_and_cannot_be_probed(visit):
    causes = [{"dataset.labels": ["Normal", "LBBB"]}, {"dataset.leads": ["V6"]}, {"dataset.per": "beat"}]
    said = set()
    for cause in causes:
        visit.restart()
        said |= {visit.invite(RUN | cause), visit.invite(RUN), visit.invite()}
    assert len(said) == 1 and "has stopped" in said.pop()
    assert not (visit.kits / "a" / "ledger.json").exists()
