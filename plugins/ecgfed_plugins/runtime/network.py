from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import Field, field_validator

from ecgfed_core import RunConfig
from ecgfed_core.contracts import Fleet, Job, Runtime
from ecgfed_plugins.commands.deploy.rules import unsafe


class Network(Runtime):
    """Real sites that dial in to a SuperLink; 'ecgfed server' starts it."""

    name = "network"

    kit: str | None = Field(None, description="The server's kit.")
    sites: list[str] | None = Field(None, min_length=1, description="Who takes part; else all enrolled.")
    timeout: float = Field(
        3600.0, gt=0, description="Seconds that a round waits for a site, apart from transfers."
    )
    quorum: int | None = Field(None, ge=1, description="The fewest sites of a round; else over half.")
    listen: str | None = Field(
        None, description="HOST:PORT to bind; else the kit's port, on every interface."
    )

    @field_validator("listen")
    @classmethod
    def _has_a_port(cls, listen: str | None) -> str | None:
        from ecgfed_plugins.shared.keys.roster import host_and_port

        if listen is not None:
            host_and_port(listen)
        return listen

    def problems(self, config: RunConfig) -> Iterable[str]:
        if self.kit is None or config.dataset.name != "remote":
            return ['start this with "ecgfed server KIT RUN", or simulate it with runtime = "local".']
        return unsafe(config)

    def notes(self, config: RunConfig) -> Iterable[str]:
        if config.baselines:
            yield "Real sites cannot pool their data, so 'baselines' only has each train alone."

    def start(self, job: Job) -> AbstractContextManager[Fleet]:
        from ecgfed_plugins.commands.deploy.handshake import Terms, gather_sites
        from ecgfed_plugins.shared.keys.kit import Kit

        kit = Kit.open(Path(str(self.kit)), of_server=True)
        return gather_sites(job, kit, Terms.of(self))
