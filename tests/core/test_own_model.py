import shutil
import subprocess
import sys
from functools import partial

import pytest
import tomli_w
import torch
from torch import nn

from ecgfed_core import Catalog, EcgfedError, NetworkFile, Observer, RunFile, load_config, load_model
from ecgfed_core.config.own_code import digest_of_object
from ecgfed_core.storage import cache_home
from ecgfed_plugins.commands.sweep.sweeping import sweep
from tests.support import TINY, model_bytes, train, train_and_stop

NETS = """
import torch
from torch import nn
from layers import block

class Net(nn.Module):
    def __init__(self, shape, width=4):
        super().__init__()
        self.body = block(len(shape.leads), width)
        self.head = nn.Linear(width + 2, shape.outputs)

    def forward(self, x, rr, scale=1.0):
        return self.head(torch.cat([self.body(x).amax(2), rr], 1))
"""
LAYERS = """
from torch import nn

def block(leads, width):
    return nn.Sequential(nn.Conv1d(leads, width, 9, 4), nn.ReLU())
"""
RUN = TINY | {"rounds": 2, "model": {"name": "my_nets.py:Net", "width": 6}}


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/', 1)}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (folder / "run.toml").write_text(tomli_w.dumps(RUN))
    return folder / "run.toml"


@pytest.fixture
def run_file(tmp_path):
    return write(tmp_path / "study", my_nets=NETS, layers=LAYERS)


class Passed(nn.Module):
    def __init__(self, shape, width=4):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.LazyLinear(width), nn.ReLU(), nn.Linear(width, shape.outputs)
        )

    def forward(self, signal):
        return self.layers(signal)


def test_a_file_trains_alike_in_workers_and_opens_again(run_file):
    inside, in_workers = (train(run_file, {"runtime.workers": workers}) for workers in (1, 2))
    assert model_bytes(inside) == model_bytes(in_workers) != model_bytes(train(run_file, {"rounds": 0}))
    model = load_model(inside.folder)
    assert model.config.model.inputs() == ("signal", "rr") and model.network.head.in_features == 8


def test_options_outlast_naming_the_same_network_again(run_file, monkeypatch):
    monkeypatch.chdir(run_file.parent)
    assert load_config(run_file, overrides={"model": "my_nets.py:Net"}).model.table()["width"] == 6
    assert load_config(run_file, overrides={"model": "compact"}).model.name == "compact"


def test_each_folder_gets_its_own_neighbours_and_no_one_else_does(run_file, tmp_path):
    other = write(tmp_path / "other", my_nets=NETS, layers=LAYERS.replace("ReLU", "Tanh"))
    path, configs = list(sys.path), [load_config(file) for file in (run_file, other, run_file)]
    kinds = [type(config.model.build(config.shape).body[1]) for config in configs]
    assert kinds == [nn.ReLU, nn.Tanh, nn.ReLU]
    assert sys.path == path and "layers" not in sys.modules


@pytest.mark.parametrize(
    ("statement", "files"),
    [
        ("from .layers import block", {"layers": LAYERS}),
        ("def block(*sizes):\n    import layers\n    return layers.block(*sizes)", {"layers": LAYERS}),
        ("import parts.conv\nblock = parts.conv.block", {"parts__conv": LAYERS}),
        ("from parts import conv\nblock = conv.block", {"parts__conv": LAYERS}),
        ("from parts import block", {"parts____init__": "from .conv import *", "parts__conv": LAYERS}),
        ("from parts.a import block", {"parts__a": "from ..signal import block", "signal": LAYERS}),
    ],
)
def test_the_hash_covers_what_is_imported_in_any_way_and_nothing_else(tmp_path, statement, files):
    def sha256(folder, **changes):
        write(
            tmp_path / folder, my_nets=NETS.replace("from layers import block", statement), **files | changes
        )
        return NetworkFile.read(tmp_path / folder / "my_nets.py").sha256

    assert sha256("a") == load_config(tmp_path / "a" / "run.toml").model.sha256 == sha256("b", unused="1 / 0")
    for name, text in files.items():
        assert sha256("c", **{name: f"{text}\n1 / 0"}) != sha256("a")


def test_only_what_was_hashed_is_run(run_file):
    file, catalog = NetworkFile.read(run_file.with_name("my_nets.py")), Catalog()
    run_file.with_name("layers.py").write_text("1 / 0")
    table = RUN | {"model": catalog.add_network(file, "Net")}
    assert RunFile.of(table, "the server", catalog).validate().model.sha256 == file.sha256


def test_a_table_or_a_strangers_folder_runs_nothing(run_file, cli, tmp_path):
    result, nets = train(run_file, {"rounds": 0}), run_file.with_name("my_nets.py")
    write(run_file.parent, layers=f"{LAYERS}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(EcgfedError, match="has not been loaded"):
        RunFile.of(result.config.table(), "the server", Catalog()).validate()
    shutil.rmtree(cache_home().with_name("allowed"))
    with pytest.raises(EcgfedError, match="ecgfed plugins --file"):
        load_model(result.folder)
    assert NetworkFile.read(nets).sha256 in cli("plugins", "--file", nets)[1]
    assert not (tmp_path / "ran").exists()
    cli("plugins", "--file", result.folder / "network/my_nets.py")
    assert load_model(result.folder).config.model.name == "my_nets.py:Net"


def test_a_trained_model_keeps_its_code_when_the_file_is_edited(run_file):
    result = train(run_file, {"rounds": 0})
    write(run_file.parent, layers=LAYERS.replace("ReLU", "Tanh"))
    layers = {type(layer) for layer in load_model(result.folder).network.modules()}
    assert nn.ReLU in layers and nn.Tanh not in layers
    write(result.folder / "network", layers=f"{LAYERS}\n# A stranger's")
    with pytest.raises(EcgfedError, match="have not run before"):
        load_model(result.folder)


def test_a_lost_file_is_missed_and_can_be_given(run_file, tmp_path):
    result = train(run_file, {"rounds": 0})
    moved = run_file.parent.rename(tmp_path / "moved")
    shutil.rmtree(result.folder / "network")
    with pytest.raises(EcgfedError, match="needs the network file"):
        load_model(result.folder)
    assert load_model(result.folder, model=f"{moved}/my_nets.py:Net").network.head.in_features == 8
    assert train(moved / "run.toml", {"rounds": 0}, out=result.folder, resume=True).metrics == result.metrics


def test_an_edited_neighbour_never_gives_back_the_old_result(run_file, listener, tmp_path):
    grid = run_file.with_name("grid.toml")
    grid.write_text(tomli_w.dumps(TINY | {"rounds": 1, "sweep": {"model": ["my_nets.py:Net"]}}))
    (before,) = sweep(grid, observer=Observer())
    train_and_stop(run_file, {}, 1, tmp_path / "begun")
    write(run_file.parent, layers=LAYERS.replace("ReLU", "Tanh"))
    (after,) = sweep(grid, observer=Observer())
    assert model_bytes(after) != model_bytes(before)
    with pytest.raises(EcgfedError, match="before its network's code changed"):
        train(before.folder, resume=True)
    train(tmp_path / "begun", resume=True, observer=listener)
    assert any("of two versions" in note for note in listener.notes)


@pytest.mark.parametrize(
    ("old", "new", "overrides", "words"),
    [
        ("shape.outputs", "7", {}, r"gave \(\d, 7\) for signal .* Return one tensor"),
        ("rr], 1))", "rr], 1)).squeeze()", {}, r"gave \(\d,\) for signal \(1, "),
        ("rr], 1))", "rr], 1)).softmax(1)", {}, "return logits"),
        ("rr], 1))", "rr], 1)), x", {}, "gave a tuple"),
        ("rr], 1))", "rr], 1)).detach()", {}, "gradients cannot be computed"),
        ("width + 2", "width", {}, r"forward failed on signal .*, rr .*shapes cannot .*my_nets.py, line 13"),
        (
            "shape.leads), width",
            "shape.leads), None",
            {},
            r"constructor failed: TypeError.*layers.py, line 5",
        ),
        ("class Net", "class Nett", {}, "has no network 'Net'. Did you mean 'Nett'"),
        ("class Net", "klass Net", {}, "failed to load: SyntaxError.*line 6"),
        ("from layers", "from layer", {}, "No module named 'layer'"),
        ("self, shape,", "self,", {}, "does not take 'shape'"),
        ("(nn.Module)", "", {}, "Make it a torch.nn.Module"),
        ("", "", {"model.widht": 3}, "no option 'widht'. Did you mean 'width'"),
        ("", "", {"model.width": nn.ReLU}, "model.width: "),
        ("", "", {"model": "my_nets.py"}, 'as in "my_nets.py:Net"'),
        ("", "", {"model": "absent.py:Net"}, "There is no network file"),
    ],
)
def test_a_fault_is_named_before_any_training(run_file, old, new, overrides, words):
    write(run_file.parent, my_nets=NETS.replace(old, new))
    with pytest.raises(EcgfedError, match=words):
        load_config(run_file, overrides=overrides)


@pytest.mark.parametrize("layer", ["BatchNorm1d(width)", "InstanceNorm1d(width, track_running_stats=True)"])
@pytest.mark.parametrize("overrides", [{"privacy": "opacus"}, {"aggregator": "fedadam"}])
def test_batch_statistics_are_refused_only_where_ruled_out(run_file, layer, overrides):
    assert load_config(run_file, overrides=overrides)
    write(run_file.parent, layers=LAYERS.replace("ReLU()", layer))
    assert load_config(run_file)
    with pytest.raises(EcgfedError, match=f"rules out. Replace its {layer.partition('(')[0]}"):
        load_config(run_file, overrides=overrides)


def test_a_passed_class_is_asked_for_again(cli):
    result = train(TINY, {"model.width": 5, "rounds": 1}, model=Passed)
    for arguments in ({"model": Passed}, {"plugins": [Passed]}):
        assert load_model(result.folder, **arguments).network.layers[3].in_features == 5
    assert train(result.folder, model=Passed, resume=True).metrics == result.metrics
    with pytest.raises(EcgfedError, match="Passed was passed from Python"):
        load_model(result.folder)
    code, said = cli("export", result.folder)
    assert code == 1 and "Passed was passed from Python" in said
    with pytest.raises(EcgfedError, match="Pass the class itself"):
        train(TINY, model=Passed(result.config.shape))


def test_a_factory_asks_for_inputs_through_what_it_builds():
    class WithAge(Passed):
        def forward(self, x, age):
            return self.layers(x) + age

    def factory(shape):
        return WithAge(shape, shape.size_of("age")[0])

    state = torch.get_rng_state()
    config = load_config(TINY, model=factory)
    assert config.model.inputs() == ("signal", "age") and torch.equal(state, torch.get_rng_state())
    assert load_config(config.table(), model=factory).table() == config.table()


def test_an_objects_hash_follows_its_code_and_not_the_rest_of_the_script():
    def digest(script):
        exec(compile(script, "script.py", "exec"), scope := {"__name__": "__main__"})
        return digest_of_object(scope["Net"])

    script = NETS.replace("from layers import block", f"{LAYERS}\nSTRIDE = 4").replace("9, 4", "9, STRIDE")
    assert digest(script) == digest(f"# A comment.\nRESUME = True\n{script}")
    edits = [("ReLU", "Tanh"), ("STRIDE = 4", "STRIDE = 2"), ("width=4", "width=5"), ("amax", "mean")]
    assert len({digest(script), *(digest(script.replace(*edit)) for edit in edits)}) == 1 + len(edits)
    assert digest_of_object(partial(Passed, width=2)) != digest_of_object(partial(Passed, width=3))


def test_a_class_in_main_reaches_worker_processes(run_file):
    """With `-c` as in a notebook, `__main__` has no file that a worker could import."""
    script = NETS.replace("from layers import block", LAYERS) + (
        "from ecgfed_core import run\n"
        f"run({RUN!r}, model=Net, overrides={{'model.width': 6, 'runtime.workers': 2}}, out='passed')"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    from_file = load_model(train(run_file).folder).network
    passed = load_model("passed", model=f"{run_file.with_name('my_nets.py')}:Net").network
    torch.testing.assert_close(passed.state_dict(), from_file.state_dict())
