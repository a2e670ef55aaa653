from pathlib import Path

import tomli_w

from tests.support import TINY


def test_run_prints_the_classes_the_warning_and_the_folder(cli):
    Path("tiny.toml").write_text(tomli_w.dumps(TINY))
    code, output = cli("run", "tiny.toml", "--set", "rounds=2")
    (folder,) = Path("runs").iterdir()
    assert code == 0
    for expected in ("round 2 of 2", "Recall", "\nV ", "balanced accuracy 0.", "simulated", "--data mitdb"):
        assert expected in output
    assert output.rstrip().endswith(str(folder))


def test_a_mistake_is_one_line_and_leaves_nothing(cli):
    code, output = cli("run", "quickstrat")
    assert code == 1 and len(output.splitlines()) == 1 and "Did you mean 'quickstart'?" in output
    assert list(Path().iterdir()) == []


def test_an_unwritable_folder_is_named(cli):
    Path("file").touch()
    code, output = cli("run", "quickstart", "--out", "file/run")
    assert code == 1 and "file/run" in output


def test_runs_shows_users_text_as_text(cli):
    Path("registry.toml").write_text('[runs.mine]\ndescription = "[bold]mine[/oops] :smile:"')
    code, output = cli("runs")
    assert code == 0 and "paper-tcn" in output and "[bold]mine[/oops] :smile:" in output


def test_plugins_lists_options_with_their_defaults(cli):
    code, output = cli("plugins")
    assert code == 0
    for expected in ("rsa4096", 'wavelet = "db5"', "levels = 9", "patience = 3"):
        assert expected in output
    assert "rsa4096" not in cli("plugins", "loss")[1]
    assert "Did you mean 'model'" in cli("plugins", "models")[1]


def test_cache_is_cleared(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("ECGFED_CACHE", str(tmp_path))
    (tmp_path / "beats").mkdir()
    (tmp_path / "beats" / "entry").write_bytes(bytes(3_000_000))
    assert "3 MB" in cli("cache")[1] and (tmp_path / "beats").exists()
    assert cli("cache", "--clear")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["cwd"]


def test_help_explains_arguments_in_plain_text(cli):
    assert "A run file, a registry name or a run folder.  [required]" in cli("run", "--help")[1]
