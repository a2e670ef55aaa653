"""The plugins that are installed, by hook point and name."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy

from ecgfed_core import contracts, hookspecs
from ecgfed_core.config.own_code import NetworkFile
from ecgfed_core.config.own_model import PASSED, Factory, Network, OwnModel, file_in, takes_shape
from ecgfed_core.config.plugin_files import allow, allow_content, describe_failure, import_file
from ecgfed_core.contracts import Plugin
from ecgfed_core.contracts.federation import Job
from ecgfed_core.errors import EcgfedError, did_you_mean

HOOKS: dict[type[Plugin], str] = {
    contracts.Task: "register_tasks",
    contracts.Dataset: "register_datasets",
    contracts.Filter: "register_filters",
    contracts.Segmenter: "register_segmenters",
    contracts.Partitioner: "register_partitioners",
    contracts.Model: "register_models",
    contracts.Loss: "register_losses",
    contracts.Privacy: "register_privacy",
    contracts.Aggregator: "register_aggregators",
    contracts.Suspension: "register_suspensions",
    contracts.Transport: "register_transports",
    contracts.Explainer: "register_explainers",
    contracts.Runtime: "register_runtimes",
}
CONTRACTS = {contract.hook_point: contract for contract in HOOKS}


class Catalog:
    """Everything in the `ecgfed` entry-point group, plus `extra`: networks, and objects with hooks.

    An installed package that fails to load is listed in `faults`, and spares the runs that do not use it.
    """

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.plugins: dict[str, dict[str, list[type[Plugin]]]] = {point: {} for point in CONTRACTS}
        self.networks: dict[str, Network] = {}  # Users' own, by the name that a run gives as its model.
        self.commands: list[Callable[..., None]] = []
        self._relays: list[pluggy.HookRelay] = []  # One for each package, so that each can fail alone.
        self.faults: list[str] = []
        self.bundled: set[object] = set()  # The plugins and commands that come with ecgfed.
        self._loaded: list[object] = []
        self._failures: set[object] = set()
        entries = [
            (entry.dist and entry.dist.name == "ecgfed", entry) for entry in entry_points(group="ecgfed")
        ]
        for own, entry in sorted(entries, key=lambda pair: (not pair[0], pair[1].value)):
            try:
                added = self._load(entry.load())
            except (Exception, SystemExit) as error:
                self.faults.append(
                    f"The plugin package '{entry.value}' failed to load: {describe_failure(error)}"
                )
            else:
                self.bundled.update([*added, *self.commands] if own else ())
        for hooks in extra:
            if takes_shape(hooks) and callable(hooks):
                self.add_network(hooks)
            else:
                self._load(hooks)

    def round_finished(self, job: Job, number: int, rows: Sequence[Mapping[str, Any]]) -> None:
        self._fire("round_finished", "The run goes on", job=job, number=number, rows=rows)

    def run_finished(self, job: Job) -> None:
        self._fire("run_finished", "The run is saved", job=job)

    def _fire(self, name: str, comfort: str, job: Job, **arguments: Any) -> None:
        """A failure is told once, however many rounds repeat it."""
        for hook in (getattr(relay, name) for relay in self._relays):
            try:
                hook(job=job, **arguments)
            except Exception as error:
                package = hook.get_hookimpls()[0].plugin_name
                if (failure := (name, package, type(error), job.folder.path)) not in self._failures:
                    self._failures.add(failure)
                    job.observer.note(f"{comfort}, but {package} then failed: {describe_failure(error)}")

    def use_file(self, path: Path) -> None:
        """Load a plugin file that the user chose, and let run folders use it from now on."""
        if not path.is_file():
            raise EcgfedError(f"There is no plugin file {path}. Correct the path.")
        self.add_file(path)
        allow(path)

    def add_file(self, path: Path) -> None:
        """A run that lists a file uses it, so here every fault is an error."""
        try:
            for plugin in self._load(import_file(path)):
                self.check_unrivalled(plugin.hook_point, plugin.name)
        except (Exception, SystemExit) as error:
            raise EcgfedError(
                f"The plugin file {path} failed to load: {describe_failure(error, path)}"
            ) from None

    def use_network(self, name: str) -> None:
        """Load "PATH.py:Net", which the user chose. Any other name is left alone."""
        if path := file_in(name):
            self.add_network(NetworkFile.read(path), name.rpartition(":")[2])

    def add_network(self, source: NetworkFile | Factory, attribute: str = "") -> str:
        """Take a class or factory, or run a file and let run folders use its code. Gives the model's name."""
        if isinstance(source, NetworkFile):
            network = Network.in_file(source, attribute)
            allow_content(network.sha256)
        else:
            network = Network.passed(source)
        self.networks[network.name] = network
        return network.name

    def adopt(self, plugins: Iterable[Plugin]) -> None:
        """Let each name mean the plugin that a run already uses, wherever that came from."""
        for plugin in plugins:
            if isinstance(plugin, OwnModel):
                self.networks[plugin.network.name] = plugin.network
            else:
                self.plugins[plugin.hook_point][plugin.name] = [type(plugin)]

    def find(self, hook_point: str, name: str) -> type[Plugin]:
        """A bundled plugin keeps its name, so that a rival breaks no default and no stored run."""
        if not (named := self.plugins[hook_point].get(name)):
            if hook_point == "model" and (reason := _why_no_network(name)):
                raise EcgfedError(reason)
            hint = did_you_mean(name, self.plugins[hook_point])
            raise EcgfedError(" ".join([f"no {hook_point} is called '{name}'.", hint, *self.faults]))
        if named[0] not in self.bundled:
            self.check_unrivalled(hook_point, name)
        return named[0]

    def check_unrivalled(self, hook_point: str, name: str) -> None:
        if len(rivals := self.plugins[hook_point].get(name, ())) > 1:
            modules = " and ".join(rival.__module__ for rival in rivals)
            raise EcgfedError(f"{modules} both have the {hook_point} name '{name}'. Rename or uninstall one.")

    def every(self, hook_point: str) -> list[type[Plugin]]:
        return [plugin for named in self.plugins[hook_point].values() for plugin in named]

    def _load(self, hooks: object) -> list[type[Plugin]]:
        """All that `hooks` registers or, after an error, none of it."""
        if any(hooks is loaded for loaded in self._loaded):
            return []
        manager = pluggy.PluginManager("ecgfed")
        manager.add_hookspecs(hookspecs)
        manager.register(hooks)
        known = [*HOOKS.values(), "register_commands", "round_finished", "run_finished"]
        if not (callers := manager.get_hookcallers(hooks)):
            raise EcgfedError("it has no function marked with @hookimpl.")
        for caller in (caller for caller in callers if caller.name not in known):
            raise EcgfedError(f"there is no hook '{caller.name}'. {did_you_mean(caller.name, known)}")
        added, commands = list[type[Plugin]](), list[Callable[..., None]]()
        for contract, hook in HOOKS.items():
            getattr(manager.hook, hook)(register=partial(_collect, added, contract))
        manager.hook.register_commands(register=commands.append)

        for plugin in added:
            self.plugins[plugin.hook_point].setdefault(plugin.name, []).append(plugin)
        self.commands += commands
        self._relays.append(manager.hook)
        self._loaded.append(hooks)
        return added


def _why_no_network(name: str) -> str | None:
    place, _, network = name.rpartition(":")
    if place == PASSED:
        return (
            f"{network} was passed from Python, so it must be given again: model={network} to 'run' and "
            f"'load_model', plugins=[{network}] to the rest. For the command line, save it in a file, "
            f'and set the model\'s name in config.toml to "/path/to/my_nets.py:{network}".'
        )
    if file_in(name):
        return f"{place} has not been loaded, and nothing but your own run file or command can load it."
    return f'name the network in that file too, as in "{name}:Net".' if name.endswith(".py") else None


def _collect(added: list[type[Plugin]], contract: type[Plugin], plugin: type[Plugin]) -> None:
    if not (isinstance(plugin, type) and issubclass(plugin, contract) and hasattr(plugin, "name")):
        raise EcgfedError(f"{plugin!r} must be a subclass of {contract.__name__} with a 'name'.")
    if inspect.isabstract(plugin):
        raise EcgfedError(f"{plugin.__name__} must define {', '.join(sorted(plugin.__abstractmethods__))}.")
    inherited = dict(inspect.getmembers(contract, inspect.isfunction))
    for name, own in vars(plugin).items():
        if inspect.isfunction(own) and name not in inherited and not name.startswith("_"):
            for near in get_close_matches(name, inherited.keys() - vars(plugin).keys(), 1, 0.8):
                if inspect.getfullargspec(own).args == inspect.getfullargspec(inherited[near]).args:
                    raise EcgfedError(
                        f"{plugin.__name__}.{name} would never be called. Did you mean '{near}'?"
                    )
    added.append(plugin)
