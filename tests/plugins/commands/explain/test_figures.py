from io import BytesIO

import numpy as np
import pytest
from matplotlib.image import imread
from matplotlib.text import Text

from ecgfed_core.contracts import Shape
from ecgfed_core.data.leads import STANDARD_LEADS
from ecgfed_plugins.commands.explain.beat_paper import arrange
from ecgfed_plugins.commands.explain.figures import PAGE_TEXT, draw, draw_for_page, picture_of
from ecgfed_plugins.commands.explain.strips import Strip


def drawn(leads, spike=1.0):
    """A spike at R in each lead, and all the weight 100 ms later in the last."""
    shape = Shape(classes=["a", "b"], leads=list(leads), rate=360, samples=300, peak=99)
    signal, weights = np.zeros((2, len(leads), 300), np.float32)
    signal[:, 99], weights[-1, 135:137] = spike, 0.5
    return draw([Strip(signal, weights, "$title$", "caption")], shape).axes[0]


def test_twelve_leads_in_any_order_take_the_clinical_layout():
    leads = sorted(STANDARD_LEADS)
    rows = [" ".join(leads[lead] for lead in row) for row in arrange(leads)]
    assert rows == ["I aVR V1 V4", "II aVL V2 V5", "III aVF V3 V6"]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 8, 15, 16])
def test_every_lead_has_one_place(count):
    rows = arrange([f"lead {number}" for number in range(count)])
    assert sorted(np.concatenate(rows)) == list(range(count))


@pytest.mark.parametrize("leads", [["II"], STANDARD_LEADS])
def test_a_millivolt_is_as_tall_as_400_ms_are_wide(leads):
    axes = drawn(leads)
    pixels = axes.transData.transform(axes.lines[0].get_xydata())
    assert pixels[99, 1] - pixels[0, 1] == pytest.approx(pixels[144, 0] - pixels[0, 0])
    peak = axes.lines[0].get_xydata()[99]
    for axis, place, label in ((axes.xaxis, peak[0], "0"), (axes.yaxis, peak[1], "1")):
        assert axis.get_major_formatter()(place) == label


def test_heat_marks_and_shares_are_where_the_weight_is():
    axes = drawn(["II", "V1"])
    first_heat, first_marks, heat, marks = axes.collections[:4]
    start, end = axes.lines[1].get_xdata()[135:137]
    assert not first_marks.get_paths() and not first_heat.get_colors()[:, 3].any()
    assert set(marks.get_paths()[0].vertices[:, 0]) == {start, end}
    assert heat.get_segments()[-1][:, 0].tolist() == [start, end] and heat.get_colors()[-1, 3] == 1
    assert [text.get_text() for text in axes.texts[:2]] == ["II  0%", "V1  100%"]


def test_an_artefact_does_not_shrink_the_paper():
    assert np.ptp(drawn(["II"], spike=500).get_ylim()) <= 50


def test_a_record_has_a_row_for_each_lead_at_the_clinical_scale_and_shows_what_it_lacks():
    leads = sorted(STANDARD_LEADS)
    shape = Shape(classes=["a"], leads=leads, rate=100, samples=1000, example="window")
    signal, weights = np.zeros((2, 12, 1000), np.float32)
    signal[:, 150], signal[:, 600:], signal[leads.index("V6")] = 1, np.nan, np.nan
    weights[leads.index("aVR"), 150] = 1
    axes = draw([Strip(signal, weights, "title", "caption", start=7.5)], shape).axes[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert [name.split()[0] for name in names] == list(STANDARD_LEADS) and names[3] == "aVR\n100%"
    assert (np.diff(axes.get_yticks()) < 0).all()

    traces = [line for line in axes.lines if len(line.get_xdata()) == 1000]
    pulse = next(line for line in axes.lines if line.get_gid() == "pulse")
    pixels, step = (axes.transData.transform(line.get_xydata()) for line in (traces[0], pulse))
    assert pixels[150, 1] - pixels[0, 1] == pytest.approx(pixels[40, 0] - pixels[0, 0])
    assert np.ptp(step[:, 1]) == pytest.approx(pixels[150, 1] - pixels[0, 1])
    assert axes.xaxis.get_major_formatter()(traces[0].get_xdata()[150]) == "9"
    missing, padding = axes.texts
    assert len(traces) == 11 and missing.get_position()[1] == axes.get_yticks()[-1]
    assert "Padding" in padding.get_text() and padding.get_position()[0] > traces[0].get_xdata()[600]


def test_a_page_gets_no_small_print_and_each_leads_name_beside_its_row():
    signal, weights = np.zeros((2, 2, 300), np.float32)
    strip, about = Strip(signal, weights, "title", "caption", False), {"classes": ["a"], "leads": ["V1", "I"]}
    beat = draw_for_page(strip, Shape(**about, rate=360, samples=300, peak=99))
    assert {text.get_fontsize() for text in beat.findobj(Text)} == {PAGE_TEXT}

    picture = picture_of(strip, Shape(**about, rate=100, samples=300, example="window"))
    darkness = 1 - imread(BytesIO(picture.png))[:, 150:250, :3].mean((1, 2))
    assert [name for name, _ in picture.leads] == ["I", "V1"] and "0.2 s by 0.5 mV" in picture.scale
    for _, down in picture.leads:  # A flat trace is the one dark line of its row.
        row = round(down * len(darkness))
        assert darkness[row - 2 : row + 2].max() == darkness[row - 20 : row + 20].max() > 0.5
