"""What ecgfed prints is plain text, in whole words."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def texts_of(path):
    """Every string but the docstrings, which are for programmers."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    documenting = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in documenting:
            yield node.value


def test_no_message_has_a_backtick_or_a_plural_in_brackets():
    files = [path for folder in ("ecgfed_core", "plugins") for path in (ROOT / folder).rglob("*")]
    texts = [(path.name, text) for path in files if path.suffix == ".py" for text in texts_of(path)]
    texts += [(path.name, path.read_text()) for path in files if path.suffix == ".html"]
    assert len(texts) > 1000
    assert [(name, text) for name, text in texts if re.search(r"(^|\w)\(e?s\)|`\w|\w`", text)] == []
