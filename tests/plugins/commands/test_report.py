import shutil
from pathlib import Path
from xml.etree import ElementTree

from matplotlib.image import imread


def test_figures_are_saved_as_png_svg_and_pdf(cli, finished):
    code, output = cli("report", finished.folder, "--out", "pages", "--figures", "figures")
    assert code == 0 and "pages/report.html" in output and not (finished.folder / "report.html").exists()
    assert len(list(Path("figures").iterdir())) == 3 * Path("pages/report.html").read_text().count("<figure")
    assert "False-positive rate" in ElementTree.parse("figures/roc.svg").getroot().itertext()
    assert imread("figures/roc.png").shape[1] == 1080
    assert b"/CIDFontType2" in Path("figures/roc.pdf").read_bytes()


def test_a_bad_folder_is_named(cli, finished):
    code, output = cli("report", "nowhere")
    assert code == 1 and "nowhere is not a run folder" in output
    (shutil.copytree(finished.folder, Path("run")) / "history.csv").write_text("round\nx")
    code, output = cli("report", "run")
    assert code == 1 and "history.csv is damaged" in output
