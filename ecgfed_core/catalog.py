"""The plugins that are installed, by hook point and name."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import entry_points

import pluggy

from ecgfed_core import contracts, hookspecs
from ecgfed_core.contracts import Plugin
from ecgfed_core.errors import EcgfedError, did_you_mean

HOOKS: dict[type[Plugin], str] = {
    contracts.Dataset: "register_datasets",
    contracts.Filter: "register_filters",
    contracts.Segmenter: "register_segmenters",
    contracts.Partitioner: "register_partitioners",
    contracts.Model: "register_models",
    contracts.Loss: "register_losses",
    contracts.Privacy: "register_privacy",
    contracts.Aggregator: "register_aggregators",
    contracts.Transport: "register_transports",
    contracts.Explainer: "register_explainers",
    contracts.Runtime: "register_runtimes",
}
CONTRACTS = {contract.hook_point: contract for contract in HOOKS}


class Catalog:
    """Everything in the `ecgfed` entry-point group, plus `extra`: modules or objects with hooks.

    An installed package that fails to load is listed in `faults`, and spares the runs that do not use it.
    """

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.plugins: dict[str, dict[str, list[type[Plugin]]]] = {point: {} for point in CONTRACTS}
        self.commands: list[Callable[..., None]] = []
        self.on_finish: list[pluggy.HookCaller] = []  # One for each package, so that each can fail alone.
        self.faults: list[str] = []
        for entry in entry_points(group="ecgfed"):
            try:
                self._load(entry.load())
            except Exception as error:
                self.faults.append(f"The plugin package '{entry.value}' failed to load: {error}")
        for hooks in extra:
            self._load(hooks)

    def find(self, hook_point: str, name: str) -> type[Plugin]:
        match self.plugins[hook_point].get(name):
            case [plugin]:
                return plugin
            case None:
                hint = did_you_mean(name, self.plugins[hook_point])
                raise EcgfedError(" ".join([f"no {hook_point} is called '{name}'.", hint, *self.faults]))
            case rivals:
                modules = " and ".join(rival.__module__ for rival in rivals)
                raise EcgfedError(f"{modules} both call a {hook_point} '{name}'. Rename or uninstall one.")

    def every(self, hook_point: str) -> list[type[Plugin]]:
        return [plugin for named in self.plugins[hook_point].values() for plugin in named]

    def _load(self, hooks: object) -> None:
        manager = pluggy.PluginManager("ecgfed")
        manager.add_hookspecs(hookspecs)
        manager.register(hooks)
        known = [*HOOKS.values(), "register_commands", "run_finished"]
        for caller in manager.get_hookcallers(hooks) or []:
            if caller.name not in known:
                raise EcgfedError(f"there is no hook '{caller.name}'. {did_you_mean(caller.name, known)}")
        for contract, hook in HOOKS.items():
            getattr(manager.hook, hook)(register=partial(self._register, contract))
        manager.hook.register_commands(register=self.commands.append)
        self.on_finish.append(manager.hook.run_finished)

    def _register(self, contract: type[Plugin], plugin: type[Plugin]) -> None:
        if not (isinstance(plugin, type) and issubclass(plugin, contract) and hasattr(plugin, "name")):
            raise EcgfedError(f"{plugin!r} must be a subclass of {contract.__name__} with a `name`.")
        self.plugins[contract.hook_point].setdefault(plugin.name, []).append(plugin)
