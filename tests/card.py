"""A model card as a Markdown viewer shows it. It must hold no markup but headings, lists and tables."""

import itertools
from typing import NamedTuple

from markdown_it import MarkdownIt


class Shown(NamedTuple):
    text: str
    rows: list[list[str]]


def shown(markdown):
    texts, rows = [], []
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    assert not {token.type for token in tokens} & {
        "html_block",
        "fence",
        "code_block",
        "hr",
        "blockquote_open",
    }
    for before, token in itertools.pairwise(tokens):
        rows += [[]] if token.type == "tr_open" else []
        if token.type == "inline":
            assert {child.type for child in token.children} <= {"text"}, token.content
            texts.append("".join(child.content for child in token.children))
            if before.type in ("th_open", "td_open"):
                rows[-1].append(texts[-1])
    return Shown("\n".join(texts), rows)


def read_card(folder):
    return shown((folder / "model_card.md").read_text(encoding="utf-8"))
