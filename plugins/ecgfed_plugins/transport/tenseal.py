from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from ecgfed_core import RunConfig
from ecgfed_core.contracts import PLAINTEXT_UPDATES, Capability, Codec, Transport


class Tenseal(Transport):
    """Homomorphic encryption: the server adds updates, and never sees one or the trained model."""

    name = "tenseal"
    extras: ClassVar[Mapping[str, str]] = {"tenseal": "he"}

    scheme: Literal["bfv", "ckks"] = Field("bfv", description="BFV's fixed-point steps are 16 times finer.")
    bound: float = Field(
        16.0, gt=0, le=1e4, description="The most that a trained weight may move in one round."
    )

    def rules_out(self) -> Collection[Capability]:
        return {PLAINTEXT_UPDATES}

    def problems(self, config: RunConfig) -> Iterable[str]:
        sites = config.partitioner.site_count()
        if sites and (drawn := config.aggregator.how_many(sites)) < Codec.fewest_sites:
            yield (
                f"a sum of fewer than {Codec.fewest_sites} sites shows them each other's updates, and a "
                f"round here has {drawn}. Raise partitioner.sites or aggregator.fraction."
            )

    def notes(self, config: RunConfig) -> Iterable[str]:
        if not any(layer.seals for layer in config.transport):
            yield (
                "Sites share the secret key, so one that sees another's message can read it. "
                'Seal messages to the server with transport = ["tenseal", "rsa4096"].'
            )

    def provision(self, keys: Mapping[str, Path]) -> None:
        from ecgfed_plugins.transport.homomorphic import SCHEMES

        SCHEMES[self.scheme].write_keys(keys)

    def codec(self, party: str, keys: Path) -> Codec:
        from ecgfed_plugins.transport.homomorphic import SCHEMES

        return SCHEMES[self.scheme](keys, self.bound)
