"""The folder that inspect writes."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from ecgfed_core import EcgfedError, RunConfig, write_file
from ecgfed_core.contracts import Plugin
from ecgfed_plugins.commands.inspect.findings import Row

INDEX, PEAKS, TRACES = "index.html", "peaks.csv", "traces"
# Written first, so that a folder is known again even after an interruption.
MARKER = ".ecgfed-inspect"
NOTICE = "These files hold patients' waveforms and record names, so only their owner can read them."
PAGE = Path(__file__).with_name("page")
SCRIPTS = ("format.js", "traces.js", "paper.js", "overview.js", "gestures.js", "viewer.js", "table.js")


@dataclass(frozen=True)
class Output:
    """`stamp` is in the page and in each part, so that a page left open takes no part of a later output."""

    folder: Path
    stamp: str = field(default_factory=lambda: secrets.token_hex(8))

    def check_replaceable(self) -> None:
        folder = self.folder
        if folder.exists() and not (folder / MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
            raise EcgfedError(f"{folder} exists and is not an output of inspect. Choose another --out.")

    def clear(self) -> None:
        """Whatever the user has added stays."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(self.folder / MARKER, b"")
        (self.folder / TRACES).mkdir(mode=0o700, exist_ok=True)
        traces, partials = (self.folder / TRACES).glob("*-*.js*"), self.folder.glob(".*.partial")
        for file in (self.folder / INDEX, self.folder / PEAKS, *traces, *partials):
            file.unlink(missing_ok=True)

    def write_parts(self, record: int, parts: Iterable[dict[str, Any]]) -> None:
        """As scripts, which are all that a page opened from a file may load."""
        for number, part in enumerate(parts):
            script = f'receivePart("{self.stamp}/{record}-{number}", {_json(part)});\n'
            write_file(self._part(record, number), script.encode())

    def write_index(
        self, title: str, rows: list[Row], notes: list[str], config: RunConfig, part_of: Path | None
    ) -> None:
        first = next((number for number, row in enumerate(rows) if row.rate), None)
        method = (
            (f"This is part of {part_of.name}. " if part_of else "")
            + f"Judged as by a run on {', '.join(config.lead_names)} at {config.rate:g} Hz, with "
            f"{config.task.title}, {_describe(config.filter)} and {_describe(config.segmenter)}."
        )
        page = Template(_asset(INDEX)).substitute(
            title=escape(title),
            stamp=self.stamp,
            notes="".join(f'<p class="problem" role="alert">{escape(note)}</p>' for note in notes),
            method=escape(method),
            notice=escape(NOTICE),
            style=_asset("style.css"),
            rows=_json([asdict(row) | {"left_out": row.left_out} for row in rows]),
            scripts="\n".join(map(_asset, SCRIPTS)),
            first_part="" if first is None else self._part(first, 0).read_text(encoding="ascii"),
        )
        write_file(self.folder / INDEX, page.encode(errors="replace"))

    def _part(self, record: int, number: int) -> Path:
        return self.folder / TRACES / f"{record}-{number}.js"


def _asset(name: str) -> str:
    return (PAGE / name).read_text(encoding="utf-8")


def _json(value: object) -> str:
    """Without "<", so that no name can close the script that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _describe(plugin: Plugin) -> str:
    options = ", ".join(f"{key} {value}" for key, value in plugin.model_dump(exclude_none=True).items())
    return f"{plugin.title} ({options})" if options else plugin.title
