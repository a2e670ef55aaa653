"""Sections as a Markdown file, in which all text stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ecgfed_plugins.commands.report.sections import Cell, Section, Table

# What could begin markup, HTML, a formula or a link. An underscore within a word cannot.
_ACTIVE = re.compile(r"[\\`*\[\]<>&|#~$@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_STARTS_A_BLOCK = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))")


def as_markdown(title: str, opening: Sequence[str], sections: Iterable[Section]) -> str:
    blocks = [f"# {_escaped(title)}", *map(_paragraph, opening)]
    for section in sections:
        blocks += [f"## {_escaped(section.title)}", *map(_paragraph, filter(None, section.paragraphs))]
        blocks += ["\n".join(f"- {_paragraph(note)}" for note in section.caveats if note)]
        blocks += [block for table in section.tables for block in _table(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def text(cell: Cell) -> str:
        return _escaped(f"{cell.text} ({cell.aside})" if cell.aside else cell.text)

    yield _paragraph(table.caption)
    heading = [line(map(_escaped, table.headings)), line(["---"] * len(table.headings))]
    yield "\n".join([*heading, *(line(map(text, row)) for row in table.rows)])


def _paragraph(text: str) -> str:
    return _STARTS_A_BLOCK.sub(r"\1\\\2", _escaped(text))


def _escaped(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))
    return _ACTIVE.sub(r"\\\g<0>", printable)
