import tomllib
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from ecgfed_core import Catalog, EcgfedError, RunFile, load_config
from ecgfed_core.config import Settings
from ecgfed_core.config.registry import Registry
from ecgfed_core.config.tables import parse_overrides, read_toml

CATALOG = Catalog()
ROOT = Path(__file__).parents[2]


def with_set(*settings, spec="quickstart"):
    return load_config(spec, overrides=parse_overrides(settings), catalog=CATALOG)


@pytest.mark.parametrize("name", tomllib.loads((ROOT / "registry.toml").read_text())["runs"])
def test_a_registry_run_is_valid_and_survives_being_written_out(name):
    config = load_config(name)
    Path("again.toml").write_text(tomli_w.dumps(config.table()))
    assert config.description
    assert load_config("again.toml").table() == config.table()


def test_a_description_does_not_outlive_a_change_to_what_it_describes():
    for setting in ("partitioner.sites=3", "dataset=mitdb", "model=spectral_mlp", "rounds=1"):
        assert with_set(setting).description == ""
    assert load_config("quickstart", data="mitdb").description == ""
    assert "simulated" in with_set("seed=3", "runtime.workers=1", "partitioner.sites=5").description
    assert with_set("description=Mine", "rounds=1").description == "Mine"


def test_defaults_are_safe():
    config = load_config({})
    assert config.split.by == "patient"
    assert [layer.name for layer in config.transport] == ["rsa4096"]
    assert config.suspension.enabled


def test_a_tasks_defaults_fill_only_what_the_run_leaves_open():
    config = load_config({"task": "multilabel", "model": {"width": 8}})
    assert (config.rate, config.model.name, config.model.width, config.loss.name) == (
        100,
        "strip_cnn",
        8,
        "bce",
    )
    config = load_config({"rate": 250, "model": "resnet1d"}, overrides={"task": "regression"})
    assert (config.rate, config.model.name, config.loss.name) == (250, "resnet1d", "huber")
    assert load_config({"task": "multilabel"}, overrides={"task": "single_label"}) == load_config({})


def test_a_tasks_options_mean_the_same_at_the_top_and_in_its_table():
    above, within = (with_set(f'{key}=["N", "V"]') for key in ("classes", "task.classes"))
    assert above.table() == within.table() and above.table()["classes"] == ["N", "V"]
    assert with_set('task.classes=["N", "V"]', 'classes=["N", "S"]').shape.classes == ["N", "S"]
    assert load_config(above.table(), overrides={"task.classes": ["N", "S"]}).shape.classes == ["N", "S"]
    assert len(load_config(within.table(), overrides={"classes": "none"}).shape.classes) == 5


def test_suspension_is_still_set_through_the_aggregator():
    assert with_set("aggregator.suspension.patience=5", "aggregator=fedprox").suspension.patience == 5
    listed = with_set('aggregator=["fedprox", "median"]', "aggregator.suspension.enabled=false")
    assert [own.name for own in listed.aggregator.members()] == ["fedprox", "median"]
    assert not listed.suspension.enabled
    assert load_config(listed.table()).table() == listed.table()


def test_extends_merges_tables_through_a_local_registry():
    Path("registry.toml").write_text('[runs.mine]\nextends = "mitdb"\ntrain = { epochs = 7 }\nseed = 1')
    Path("run.toml").write_text('extends = "mine"\nseed = 2')
    config = load_config("run.toml")
    assert (config.seed, config.train.epochs, config.dataset.name) == (2, 7, "mitdb")
    assert config.train.batch_size == load_config("mitdb").train.batch_size != 32
    assert {"mine", "quickstart"} <= Registry.load().runs.keys()


def test_a_circle_of_extends_is_refused():
    Path("registry.toml").write_text('[runs.a]\nextends = "b"\n[runs.b]\nextends = "a"')
    with pytest.raises(EcgfedError, match="a -> b -> a"):
        load_config("a")


def test_a_run_outside_runs_is_refused():
    Path("registry.toml").write_text("[run.a]\nseed = 1")
    with pytest.raises(EcgfedError, match=r"'run' is out of place.*\[runs.NAME\]"):
        load_config("quickstart")


def test_set_takes_toml_values_and_bare_names():
    config = with_set("train.epochs=4", "transport=plain", 'leads=["mlii", "v1"]', "train.learning_rate = 1")
    assert (config.train.epochs, config.train.learning_rate, config.leads) == (4, 1.0, ["II", "V1"])
    assert [layer.name for layer in config.transport] == ["plain"]


def test_a_change_of_plugin_keeps_only_the_shared_options():
    config = with_set("partitioner.sites=3", "partitioner.spread=2", "partitioner=dirichlet")
    assert config.partitioner.table() == {"name": "dirichlet", "sites": 3, "alpha": 0.5}
    assert with_set("model.width=8", "model=compact").model.width == 8


def test_data_takes_a_name_or_a_path():
    assert load_config("quickstart", data="mitdb").dataset.name == "mitdb"
    Path("ecgs").mkdir()
    with pytest.raises(EcgfedError, match="ecgs"):
        load_config("quickstart", data="ecgs")
    Path("ecgs/100.hea").touch()
    assert load_config("quickstart", data="ecgs").dataset.path == str(Path("ecgs").resolve())
    with pytest.raises(EcgfedError, match="Did you mean 'mitdb'"):
        load_config("quickstart", data="mitbd")
    with pytest.raises(EcgfedError, match="nor a path that exists"):
        load_config("quickstart", data="~no such user/ecgs")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("round=3", "round: no such key. Did you mean 'rounds'?"),
        ("modle=compact", "Did you mean 'model'?"),
        ("epochs=3", "Did you mean 'train.epochs'?"),
        ("sites=3", "Did you mean 'partitioner.sites'?"),
        ("train.epoch=3", "train.epoch: no such key. Did you mean 'epochs'?"),
        ("model=compcat", "no model is called 'compcat'. Did you mean 'compact'?"),
        ("model.widht=3", "model.widht: 'compact' has no such option. Did you mean 'width'?"),
        ("aggregator.suspension.patiense=2", "Did you mean 'patience'?"),
        ("transport=rsa", "Did you mean 'rsa4096'?"),
        ("transport=[]", "Choose from: plain"),
        ('transport=["plain", "plain"]', "listed twice"),
        ("split.by=patients", "Did you mean 'patient'?"),
        ("split=beat", "split.by"),
        ("split.named=ds1-ds2", "dataset 'simulated' has no split"),
        ("split.test=0.95", "add up to less than 1"),
        ("rounds=-1", "rounds: this should be greater than or equal to 0, not -1"),
        ("rounds=true", "valid integer"),
        ("train.learning_rate=nan", "finite"),
        ("train.schedule=step", "needs milestones"),
        ('leads=["II", "MLII"]', "named twice"),
        ("leads=[II]", "Quote each string"),
        ("rounds", "KEY=VALUE"),
        ("description=caf\udce9", "description holds a NUL, or is not UTF-8"),
        pytest.param("a." * 2000 + "a=1", "a is nested too deeply", id="deep"),
        ("task=multi_label", "Did you mean 'multilabel'?"),
        ("task=multilabel", 'such as loss = "bce"'),
        ("task.exampels=records", "Did you mean 'examples'?"),
        ("prior_correction=-1", "prior_correction: this should be greater"),
        ("clases=[]", "Did you mean 'classes'?"),
        ("extends=mitdb", "cannot change extends"),
        (
            "explainer=attention",
            "explainer 'attention' needs attention weights, which model 'compact' does not",
        ),
    ],
)
def test_a_mistake_is_named_with_its_way_out(setting, message):
    with pytest.raises(EcgfedError) as error:
        with_set(setting)
    assert message in str(error.value)


def test_every_mistake_is_listed_at_once():
    with pytest.raises(EcgfedError) as error:
        with_set("round=3", "loss=focall", "filter.lo=1")
    assert len(str(error.value).splitlines()) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"rounds = ", "run.toml is not valid TOML"),
        ("rounds = 1".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 2_000_000, "too large"),
        (b"a = " + b"[" * 50_000, "not valid TOML"),
        (b'extends = "quikstart"', "Did you mean 'quickstart'"),
        (b"format = 3", "Upgrade ecgfed"),
        (b"a . 'b'.\"c\"." * 20_000 + b"d = 1", "run.toml is not valid TOML: a key has over 32 parts"),
        (b"leads = " + b"[" * 300 + b"]" * 300, "run.toml: leads is nested too deeply"),
        (b"rounds = 0x" + b"f" * 4000, "run.toml: rounds has too many digits"),
        (b'init_from = "~\\u0000"', "run.toml: init_from holds a NUL"),
    ],
    ids=range(10),
)
def test_an_unreadable_file_is_named(content, message):
    Path("run.toml").write_bytes(content)
    with pytest.raises(EcgfedError, match=message):
        load_config("run.toml")


def test_many_dots_outside_a_key_are_no_fault():
    Path("run.toml").write_text(f"# {'.' * 80}\n# {'A sentence. ' * 80}\nrates = {[0.5] * 80}")
    assert read_toml(Path("run.toml")) == {"rates": [0.5] * 80}


def test_a_file_from_notepad_reads_the_same():
    Path("run.toml").write_bytes(b'\xef\xbb\xbfrounds = 4\r\nloss = "focal"\r\n')
    assert load_config("run.toml") == load_config({"rounds": 4, "loss": "focal"})


WORDS = st.sampled_from(
    [
        *Settings.model_fields,
        *CATALOG.plugins,
        "name",
        "extends",
        "sites",
        "by",
        "records",
        "mitdb",
        "plain",
        "",
    ]
)
VALUES = st.recursive(
    WORDS | st.integers(-2, 5) | st.floats() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(WORDS, VALUES, max_size=3), st.dictionaries(WORDS, VALUES, max_size=2))
def test_any_tables_give_a_config_or_a_clear_error(table, overrides):
    try:
        config = load_config(table, overrides=overrides, catalog=CATALOG)
    except EcgfedError as error:
        assert len(str(error)) > 10
    else:
        assert load_config(config.table(), catalog=CATALOG).table() == config.table()


def test_none_takes_back_an_optional_key():
    config = with_set("split.folds=none", "leads=none", "privacy=none", spec="brugada")
    assert (config.split.folds, config.leads, config.privacy.name) == (None, None, "none")


def test_a_misspelt_class_is_caught_and_an_absent_one_allowed():
    with pytest.raises(EcgfedError, match=r"no 'Brugda'\. Did you mean 'Brugada'"):
        with_set('classes=["Normal", "Brugda"]', spec="brugada")
    assert with_set('classes=["Normal", "RBBB", "Brugada"]', spec="brugada").shape.classes[1] == "RBBB"


def test_paths_are_relative_to_the_file_that_gives_them():
    Path("project").mkdir()
    Path("project/run.toml").write_text('init_from = "old"\ndataset = { name = "mitdb", path = "ecgs" }')
    assert with_set(spec="project/run.toml").dataset.path == str(Path.cwd() / "project/ecgs")
    assert with_set("init_from=new", spec="project/run.toml").init_from == str(Path.cwd() / "new")


def test_a_manifest_outranks_what_a_folder_looks_like():
    Path("ecgs").mkdir()
    Path("ecgs/100.hea").write_text("100 1 360 0\n#Dx: 426783006\n")
    assert RunFile.find({}, CATALOG).dataset_for("ecgs") == {
        "name": "mitdb",
        "path": str(Path.cwd() / "ecgs"),
        "records": ["100"],
    }
    Path("ecgs/manifest.csv").write_text("path,patient,label\n100.hea,a,Sick\n")
    assert RunFile.find({}, CATALOG).dataset_for("ecgs")["name"] == "folder"


def test_the_checkout_is_a_working_folder_like_any_other(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert load_config("quickstart", data="ptbxl").segmenter.name == "qrs"


def test_data_goes_back_to_the_options_of_the_run_that_is_extended():
    Path("registry.toml").write_text('[runs.base]\ndataset = { name = "mitdb", records = ["100"] }')
    offline = {"extends": "base", "dataset": "simulated"}
    assert load_config(offline, data="mitdb").dataset.records == ["100"]
    narrower = {"extends": "base", "dataset": {"records": ["101"]}}
    assert load_config(narrower, data="mitdb").dataset.records == ["101"]
