import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from ecgfed_core.data.recording import Annotations
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins import inspect
from ecgfed_plugins.commands.inspect import traces
from tests.browser import browsing

LONG = sample_recording(seconds=55)
HOSTILE = "<img src=x onerror=alert(1)>'$title&amp;"
PIXELS = "paper.toDataURL()"


def span(page):
    """The seconds in view, once drawing has caught up."""
    page.wait_for_function("byId('position').textContent.startsWith(clock(view.start, 2) + ' to ')")
    page.wait_for_function("byId('position').textContent.endsWith(' ' + clock(view.start + view.span, 2))")
    return [float(time) for time in re.findall(r"[\d.]+", page.inner_text("#position"))]


def test_the_trace_scrolls_zooms_and_finds_disagreements(save, monkeypatch):
    monkeypatch.setattr(traces, "PART_VALUES", 2 * 360 * 20)
    beats = LONG.annotations.samples
    samples = np.sort(np.r_[np.delete(beats, 30), beats[55] + 140])
    save("long", replace(LONG, annotations=Annotations(samples, np.zeros_like(samples))))
    inspect("long", "out")
    with browsing("out/index.html", width=1032) as (page, requests):
        assert span(page) == [0, 10]
        assert requests == []
        box = page.locator("#paper").bounding_box()
        left, y = box["x"], box["y"] + 100

        def does(action, expected):
            before = page.evaluate(PIXELS)
            action()
            page.wait_for_function(f"before => {PIXELS} !== before", arg=before)
            assert span(page) == pytest.approx(expected, abs=0.03)

        def drag():
            page.mouse.move(left + 500, y)
            page.mouse.down()
            page.mouse.move(left + 300, y)
            page.mouse.up()

        def touch(*steps):
            session = page.context.new_cdp_session(page)
            for kind, places in zip(("touchStart", "touchMove", "touchEnd"), (*steps, ()), strict=True):
                points = [{"x": left + x, "y": y, "id": finger} for finger, x in enumerate(places)]
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

        does(drag, [2, 12])
        does(lambda: page.mouse.wheel(0, -400 * np.log(2)), [3.5, 8.5])
        does(lambda: page.keyboard.press("ArrowRight"), [4.75, 9.75])
        does(lambda: page.keyboard.press("-"), [2.25, 12.25])
        does(lambda: touch([600], [500]), [3.25, 13.25])
        does(lambda: touch([400, 600], [300, 700]), [5.75, 10.75])
        does(lambda: page.uncheck("#raw"), [5.75, 10.75])
        does(lambda: page.keyboard.press("]"), [5.75, 10.75])
        assert requests == []

        for kind, sample in [("false", beats[30]), ("missed", beats[55] + 140), ("false", beats[30])]:
            does(lambda: page.click("text=Next disagreement"), sample / 360 + np.array([-2.5, 2.5]))
            expect(page.locator("#disagreement")).to_contain_text(f"of 2: {kind}")
        assert [Path(url).name for url in requests] == ["0-1.js", "0-2.js"]

        place = span(page)
        page.wait_for_url(re.compile(f"start={place[0]:.2f}"))
        page.reload()
        assert span(page) == pytest.approx(place, abs=0.02)


def test_the_table_finds_faulty_records_and_shows_their_values(save):
    railed = sample_recording(1)
    railed.signal[0, :4000], railed.signal[1, 100:200] = 160, np.nan
    save("data/railed.csv", railed)
    save(f"data/{HOSTILE}.csv", replace(LONG, leads=("II", "ECG</script><b>")))
    label = "</script><!--<script>"
    lines = [f"{HOSTILE}.csv,1,{label}", "railed.csv,2,x", *(f"m{n}.edf,3,x" for n in range(250))]
    Path("data/manifest.csv").write_text("\n".join(["path,patient,label", *lines]))
    inspect("data", "out")
    with browsing("out/index.html", width=390) as (page, requests):
        names = page.locator("tbody button")
        assert span(page)[0] == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.inner_text("#name") == names.first.inner_text() == HOSTILE
        expect(page.locator("tbody tr").first).to_contain_text(f"{label}360II, ECG</script><b>")
        expect(names).to_have_count(200)
        page.click("#more")
        expect(names).to_have_count(252)
        page.click("th >> text=Length")
        expect(names.first).to_have_text("railed")
        page.check("#faulty")
        expect(names.nth(1)).to_have_text("m0")
        names.nth(1).click()
        expect(page.locator("#verdict")).to_contain_text("missing file")
        expect(page.locator("#paper")).to_be_hidden()
        assert requests == []

        page.fill("#search", "RAILED LEAD")
        names.click()
        expect(page.locator("#paper")).to_be_visible()
        expect(page.locator("#verdict")).to_contain_text("Left out, railed lead: II")
        assert len(requests) == 1
        assert page.evaluate("record.gaps") == [[100, 200]]
        shown = "loadPart(record.number, 0).then(({raw}) => JSON.stringify(raw.map((t) => [...t.values])))"
        values = np.array(json.loads(page.evaluate(shown)), float)
        np.testing.assert_allclose(values, railed.signal, atol=0.002)


def test_a_one_sample_spike_survives_zooming_out(save):
    recording = sample_recording(seconds=55)
    recording.signal[:] *= 0.2
    recording.signal[0, 9901] = 2
    save("spike.csv", recording)
    inspect("spike.csv", "out")
    with browsing("out/index.html", width=390) as (page, _):
        span(page)
        expect(page.locator("#verdict")).to_contain_text("no run could start")
        page.uncheck("#filtered")
        for _ in range(5):
            page.keyboard.press("-")
        assert span(page) == [0, 55]
        row = "[...paper.getContext('2d').getImageData(0, MARKS_HEIGHT + 25, paper.width, 1).data]"
        red, _, blue, _ = np.reshape(page.evaluate(row), (-1, 4)).T
        assert np.flatnonzero(blue > red + 100).tolist() == [len(red) // 2]


def test_a_page_follows_its_address_and_draws_nothing_of_a_later_output(save):
    for seed, name in enumerate("bcd"):
        save(f"data/{name}.csv", sample_recording(seed))
    inspect("data", "out")
    with browsing("out/index.html", width=1032) as (page, _):
        span(page)
        first, address = page.evaluate(PIXELS), page.url.partition("#")[0]
        page.goto(f"{address}#record=c&start=4&span=5")
        expect(page.locator("#position")).to_have_text("4 s to 9 s")
        expect(page.locator("#name")).to_have_text("c")
        expect(page.locator("tr[aria-current=true] button")).to_have_text("c")
        assert page.evaluate(PIXELS) != first
        page.goto(f"{address}#record=nobody")
        expect(page.locator("#verdict")).to_contain_text("no record of that name")
        expect(page.locator("#paper")).to_be_hidden()

        save("data/a.csv", sample_recording(3))  # Each record moves down a place.
        inspect("data", "out")
        page.click("tbody >> text=d")
        expect(page.locator("#verdict")).to_contain_text("reload the page")
        expect(page.locator("#paper")).to_be_hidden()
        page.reload()
        assert span(page) == [0, 10] and page.inner_text("#name") == "d"
