"""Keeping paths and record names out of a page that will be e-mailed."""

import re
from collections.abc import Collection, Mapping
from typing import Any

# Names that the page shows anyway, and the few options of a dataset that are known to hold no identifier.
_HARMLESS = {"name", "classes", "leads", "task", "units", "diagnoses", "alone", "per"}
_PATH_KEY = re.compile(r"(^|_)(init_from|weights|paths?|files?|folder|dir|url)$")
# A path may hold spaces, so nothing tells where one ends.
_FROM_A_PATH_ON = re.compile(r"\S*[/\\].*", re.DOTALL)


class Redactor:
    """Numbers what it hides, so that a reader can still tell where two runs differ."""

    def __init__(self, shown: Collection[str] = ()) -> None:
        """`shown` are words that the page has anyway, such as the classes."""
        self._shown = set(shown)
        self._marks: dict[str, str] = {}
        self._secrets: set[str] = set()

    def config(self, table: Mapping[str, Any], of_data: bool = False) -> dict[str, Any]:
        """Any dataset may be private, so of its options only single numbers and harmless ones stay."""
        # The description comes last, as it may quote any of the others.
        shown = {
            key: self._value(key, value, of_data or key == "dataset")
            for key, value in table.items()
            if key != "description"
        }
        return {key: shown[key] if key in shown else self.text(str(table[key])) for key in table}

    def text(self, text: str) -> str:
        """Without paths, and without what has been hidden in a config so far."""
        for secret in sorted(self._secrets - self._shown, key=len, reverse=True):
            if secret in text:
                text = re.sub(rf"(?<![\w/\\]){re.escape(secret)}(?![\w/\\])", "[redacted]", text)
        return _FROM_A_PATH_ON.sub("[redacted]", text)

    def _value(self, key: str, value: Any, of_data: bool) -> Any:
        if key == "name" and isinstance(value, str):  # A user's own network is named by its file.
            return re.split(r"[/\\]", value)[-1]
        # A dataset's `task` is a word, and the run's is a table like any plugin's.
        if (key in _HARMLESS and (of_data or key != "task")) or isinstance(value, int | float):
            return value
        if key in ("dataset", "aggregator", "transport") and isinstance(value, list):
            return [self.config(part, of_data) for part in value]
        if isinstance(value, dict) and (key == "dataset" or not of_data):
            return self.config(value, of_data)
        items = value if isinstance(value, list) else [value]
        if of_data or _PATH_KEY.search(key) or any(re.search(r"[/\\]", str(item)) for item in items):
            self._secrets.update(item for item in items if isinstance(item, str) and item.strip("."))
            return self._marks.setdefault(repr(value), f"[redacted {len(self._marks) + 1}]")
        return value
