"""What is asked of every plugin."""

import json
import tomllib
from typing import Any

import tomli_w


def through_json(value: object) -> Any:
    """As the other party gets it. NaN and NumPy's types do not pass."""
    return json.loads(json.dumps(value, allow_nan=False))


class PluginSuite:
    plugin: Any

    def test_has_a_name_and_a_summary(self) -> None:
        assert self.plugin.name.isidentifier()
        assert type(self.plugin).__doc__, "'ecgfed plugins' shows the docstring's first line"

    def test_options_survive_a_run_file(self) -> None:
        options = tomllib.loads(tomli_w.dumps(self.plugin.table()))
        assert options.pop("name") == self.plugin.name
        assert type(self.plugin)(**options) == self.plugin
