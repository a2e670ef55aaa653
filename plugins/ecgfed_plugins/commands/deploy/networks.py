"""The networks in files of its own that a site's operator has approved. No code comes from the server."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ecgfed_core import Catalog, EcgfedError, NetworkFile
from ecgfed_plugins.commands.deploy.policy import POLICY
from ecgfed_plugins.commands.deploy.protocol import RefusalError


@dataclass(frozen=True)
class ApprovedNetworks:
    """Each under its name in the site's catalog, by its hash and its name within the file.

    A hash alone would let the server call anything that the file imports, with arguments of its choice.
    """

    names: Mapping[tuple[str, str], str]

    @classmethod
    def load(cls, approved: Mapping[str, str], kit: Path, catalog: Catalog) -> Self:
        """What runs is the text that was hashed, whatever happens to the files afterwards."""
        names = {}
        for name, sha256 in approved.items():
            where, (place, _, attribute) = f"{kit / POLICY}: networks", name.rpartition(":")
            if not (place.endswith(".py") and attribute):
                raise EcgfedError(f'{where}: write "{name}" as a file and a network, as in "my_nets.py:Net".')
            try:
                file = NetworkFile.read((kit / Path(place).expanduser()).resolve())
            except (EcgfedError, OSError, RuntimeError) as error:
                raise EcgfedError(f"{where}: {error}") from None
            if file.sha256 != sha256.lower():
                covered = ", ".join(str(path) for path, _ in file.sources.values())
                raise EcgfedError(
                    f"{where}: {name} is not the code that was approved. Read {covered}. "
                    f'If you trust that, write "{name}" = "{file.sha256}".'
                )
            names[file.sha256, attribute] = catalog.add_network(file, attribute)
        return cls(names)

    def in_place_of(self, model: Mapping[str, Any]) -> Mapping[str, Any]:
        """The server's table of a model, with any network of a user's replaced by this site's copy."""
        name, sha256 = str(model.get("name")), str(model.get("sha256"))
        if ":" not in name:
            return model
        if not (own := self.names.get((sha256, name.rpartition(":")[2]))):
            raise RefusalError(
                f"it has not approved this code of {name}. Give its operator the file and the neighbours "
                f'that it imports. They go in the kit, and "{name}" = "{sha256}" under [networks] '
                f"in {POLICY}."
            )
        return {**model, "name": own}
