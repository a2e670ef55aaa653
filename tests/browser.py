"""Pages in a real Chromium, which must raise no error and ask for nothing beyond their own folder."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def browsing(path, width=1280, height=900):
    """Yields the page, and the addresses of the local files that it has loaded besides itself."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    path, errors, requests = Path(path).resolve(), [], []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser,
    ):
        page = browser.new_page(viewport={"width": width, "height": height}, offline=True)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", "blob:")) or requests.append(request.url),
        )
        page.goto(path.as_uri())
        requests.remove(path.as_uri())
        yield page, requests
    assert errors == []
    assert [url for url in requests if not url.startswith(path.parent.as_uri())] == []


def swiped(page, boxes, names):
    """Swipes each box to its end, for the `names` in it that are then out of sight. None if all fit."""
    return page.evaluate(
        """([boxes, names]) => {
            const all = [...document.querySelectorAll(boxes)]
            const wide = all.filter(box => box.scrollWidth > box.clientWidth)
            return !wide.length ? null : wide.flatMap(box => {
                box.scrollLeft = box.scrollWidth
                const edge = box.getBoundingClientRect().left - 1
                return [...box.querySelectorAll(names)].filter(own => own.getBoundingClientRect().left < edge)
            }).map(own => own.innerText)
        }""",
        [boxes, names],
    )
