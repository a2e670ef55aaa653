"""Named runs, and the plugins that a run gets where it names none."""

from dataclasses import dataclass
from pathlib import Path

from ecgfed_core.config.tables import Table, merge, read_toml
from ecgfed_core.errors import EcgfedError, did_you_mean

REGISTRY = "registry.toml"


@dataclass(frozen=True)
class Registry:
    """The package's registry.toml, and one in the working folder, which wins.

    `fallbacks` names, by hook point, what replaces a default plugin whose needs the run does not meet.
    """

    defaults: Table
    fallbacks: dict[str, str]
    local_defaults: Table
    runs: dict[str, Table]

    @classmethod
    def load(cls) -> Registry:
        package = Path(__file__).parents[1]
        # A wheel carries the file inside the package; a checkout has it one level up.
        bundled = read_toml(next(p for p in (package / REGISTRY, package.parent / REGISTRY) if p.exists()))
        local = read_toml(Path(REGISTRY)) if Path(REGISTRY).exists() else {}
        local.pop("fallbacks", None)  # In a checkout, the two files are one.
        runs, defaults = local.pop("runs", {}), local.pop("defaults", {})
        if (
            local
            or not isinstance(runs, dict)
            or not all(isinstance(t, dict) for t in [defaults, *runs.values()])
        ):
            key = next(iter(local), "runs")
            raise EcgfedError(f"{REGISTRY}: '{key}' is out of place. Put each run under [runs.NAME].")
        changed = {key: value for key, value in defaults.items() if value != bundled["defaults"].get(key)}
        return cls(merge({}, bundled["defaults"]), bundled["fallbacks"], changed, bundled["runs"] | runs)

    def layers_of(self, table: Table, origin: str) -> list[Table]:
        """The table after all that it extends, which go over the package's defaults in this order."""
        chain, names = [table], list[str]()
        while (parent := chain[-1].get("extends")) is not None:
            if not isinstance(parent, str) or parent not in self.runs:
                hint = did_you_mean(str(parent), self.runs)
                raise EcgfedError(f"{origin}: extends: the registry has no run {parent!r}. {hint}")
            if parent in names:
                raise EcgfedError(
                    f"{origin}: extends goes in a circle: {' -> '.join([*names, parent])}. Cut it."
                )
            names.append(parent)
            chain.append(self.runs[parent])
        layers = [{key: value for key, value in link.items() if key != "extends"} for link in reversed(chain)]
        return [self.local_defaults, *layers, {"description": table.get("description", "")}]
