"""A user's own network as a model: `model = "my_nets.py:Net"`, or a class or factory passed from Python."""

from __future__ import annotations

import inspect
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, Field, JsonValue

from ecgfed_core.config.combinations import overrides, unmet_needs
from ecgfed_core.config.own_code import NetworkFile, digest_of_object
from ecgfed_core.contracts import BATCH_STATISTICS, Model, Shape, Task
from ecgfed_core.errors import EcgfedError, did_you_mean

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ecgfed_core.config import RunConfig

Factory = Callable[..., Any]
# Stands where a file would, in the name of a network that was passed as an object.
PASSED = "python"


def file_in(name: object) -> Path | None:
    """The file that a model's name points to, as "my_nets.py:Net" does."""
    file = name.rpartition(":")[0] if isinstance(name, str) else ""
    return Path(file) if file.endswith(".py") else None


def takes_shape(value: object) -> bool:
    with suppress(TypeError, ValueError):
        return callable(value) and "shape" in inspect.signature(value).parameters
    return False


@dataclass(frozen=True)
class Network:
    """What makes the network. Worker processes are handed all of it, so none reads the file again."""

    name: str
    sha256: str
    source: NetworkFile | Factory

    @classmethod
    def in_file(cls, file: NetworkFile, attribute: str) -> Self:
        found = cls(f"{file.path}:{attribute}", file.sha256, file)
        with found.blamed(f"{file.path} failed to load"):
            members = vars(file.load())
        if attribute not in members:
            known = [name for name, own in members.items() if takes_shape(own)]
            hint = did_you_mean(attribute, known) if known else "Nothing in it takes 'shape'."
            raise EcgfedError(f"{file.path} has no network '{attribute}'. {hint}")
        return found._checked()

    @classmethod
    def passed(cls, factory: Factory) -> Self:
        named = factory.func if isinstance(factory, partial) else factory
        if not hasattr(named, "__name__"):
            raise EcgfedError(
                f"model: each site builds its own {type(named).__name__}. Pass the class itself."
            )
        return cls(f"{PASSED}:{named.__name__}", digest_of_object(factory), factory)._checked()

    def _checked(self) -> Self:
        if not takes_shape(self.factory):
            raise EcgfedError(
                f"model: {self.name} does not take 'shape'. Add that argument to its constructor."
            )
        return self

    @property
    def factory(self) -> Factory:
        if isinstance(self.source, NetworkFile):
            found: Factory = getattr(self.source.load(), self.name.rpartition(":")[2])
            return found
        return self.source

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """An exception as a short error, with the last line of the user's code that it passed through."""
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if self._holds(f.filename)]
            place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
            raise EcgfedError(f"{what}: {type(error).__name__}: {error}{place}") from None

    def _holds(self, file: str) -> bool:
        if isinstance(self.source, NetworkFile):
            return any(file == str(path) for path, _ in self.source.sources.values())
        own = self.source.func if isinstance(self.source, partial) else self.source
        code = getattr(getattr(own, "forward", own), "__code__", None)
        return bool(code and code.co_filename == file)


class OwnModel(Model):
    """Any `nn.Module` whose constructor takes `shape`. Further options go to the constructor."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]
    _network: Network

    sha256: str | None = Field(None, description="Of its code. ecgfed fills this in.")
    forward_inputs: list[str] | None = Field(
        None, description="Of a factory's network. ecgfed fills this in."
    )

    def of(self, network: Network) -> Self:
        model = self.model_copy(update={"sha256": network.sha256})
        model._network = network
        return model

    @property
    def network(self) -> Network:
        return self._network

    @property
    def name(self) -> str:  # type: ignore[override]
        return Path(self._network.name).name

    def table(self) -> dict[str, Any]:
        return super().table() | {"name": self._network.name}

    def inputs(self) -> tuple[str, ...]:
        if inspect.isfunction(forward := getattr(self._network.factory, "forward", None)):
            return _inputs_of(partial(forward, None))
        return tuple(self.forward_inputs or ["signal"])

    def settled(self, config: RunConfig) -> Self:
        """Only a factory's result tells its inputs. They are stored, as the data may be gone later."""
        if self.forward_inputs or hasattr(self._network.factory, "forward"):
            return self
        with suppress(EcgfedError):  # `problems` meets it again.
            # An input that no task offers unasked is a field of the record, which is one number.
            shape = config.shape.model_copy(update={"sizes": defaultdict(lambda: [1], config.shape.sizes)})
            with _own_randomness():
                inputs = _inputs_of(self._construct(shape).forward)
            return self.model_copy(update={"forward_inputs": list(inputs)})
        return self

    def build(self, shape: Shape) -> nn.Module:
        import torch

        network = self._construct(shape)
        if any(map(torch.nn.parameter.is_lazy, network.state_dict(keep_vars=True).values())):
            with torch.no_grad():
                self._forward(network.eval(), shape, 2)
        return network

    def problems(self, config: RunConfig) -> Iterable[str]:
        taken = inspect.signature(self._network.factory).parameters
        if not any(own.kind is own.VAR_KEYWORD for own in taken.values()):
            known = taken.keys() - {"shape"}
            for key in sorted((self.model_extra or {}).keys() - known):
                return [f"its constructor has no option '{key}'. {did_you_mean(key, known)}"]
        shape = config.shape
        if not shape.sizes.keys() >= set(self.inputs()):
            return []  # The run's own check names the input.
        try:
            with _own_randomness():
                layer = self._try(shape, raw=overrides(config.task, Task, "values"))
        except EcgfedError as error:
            return [str(error)]
        needs = {BATCH_STATISTICS: f"Replace its {layer} with nn.GroupNorm or nn.LayerNorm."}
        unmet = unmet_needs(self, config.plugins, needs) if layer else ()
        return [line.replace(self.title, "it", 1) for line in unmet]

    def _try(self, shape: Shape, raw: bool) -> str | None:
        """Score and take a step on made-up inputs. Names any layer that keeps batch statistics."""
        import torch

        network = self.build(shape)
        if (inputs := _inputs_of(network.forward)) != self.inputs():
            raise EcgfedError(f"its forward now takes {', '.join(inputs)}. Remove model.forward_inputs.")
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise EcgfedError("it has no parameters to train. Keep its layers in an nn.ModuleList.")
        with torch.no_grad():
            for batch in (shape.outputs + 2, 1):
                self._forward(network.eval(), shape, batch)
        before = {name: buffer.clone() for name, buffer in network.named_buffers()}
        with torch.enable_grad():
            outputs = self._forward(network.train(), shape, 4)
            if raw and outputs.grad_fn and outputs.grad_fn.name().startswith(("Sigmoid", "Softmax")):
                raise EcgfedError("its forward ends in a sigmoid or softmax. Remove that, and return logits.")
            with self._network.blamed("its gradients cannot be computed"):
                outputs.sum().backward()
        for path, layer in network.named_modules():
            buffers = layer.named_buffers(path, recurse=False)
            moved = (
                own.is_floating_point() and not own.equal(before.get(name, own)) for name, own in buffers
            )
            of_batches = isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and (
                layer.training or layer.running_mean is None
            )
            if of_batches or any(moved):
                return f"{type(layer).__name__} '{path}'"
        return None

    def _construct(self, shape: Shape) -> nn.Module:
        from torch import nn

        with self._network.blamed("its constructor failed"):
            network = self._network.factory(shape=shape, **self.model_extra or {})
        if not isinstance(network, nn.Module):
            raise EcgfedError(f"it gave {type(network).__name__}. Make it a torch.nn.Module, or return one.")
        return network

    def _forward(self, network: nn.Module, shape: Shape, batch: int) -> Tensor:
        import torch

        inputs = {name: 0.5 + torch.rand(batch, *shape.size_of(name)) for name in self.inputs()}
        given = ", ".join(f"{name} {tuple(tensor.shape)}" for name, tensor in inputs.items())
        with self._network.blamed(f"its forward failed on {given}"):
            outputs = network(*inputs.values())
        if not isinstance(outputs, torch.Tensor) or outputs.shape != (batch, shape.outputs):
            got = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else f"a {type(outputs).__name__}"
            raise EcgfedError(
                f"its forward gave {got} for {given}. "
                f"Return one tensor of (batch, shape.outputs), here {batch, shape.outputs}."
            )
        return outputs


def _inputs_of(forward: Factory) -> tuple[str, ...]:
    further = [*inspect.signature(forward).parameters.values()][1:]
    required = (own for own in further if own.default is own.empty)
    return ("signal", *(own.name for own in required if own.kind <= own.POSITIONAL_OR_KEYWORD))


def _own_randomness() -> Any:
    import torch

    return torch.random.fork_rng(devices=[])
