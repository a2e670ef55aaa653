import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import EVERYONE, SERVER, Integers, Partitioner


class BySite(Partitioner):
    """Each dataset of a list, or each site of a manifest, is a site."""

    name = "by_site"

    sites: int = Field(5, ge=1, le=1000, description="Not used: the data decides.")

    def table(self) -> dict[str, Any]:
        return {"name": self.name}

    def site_count(self) -> None:
        return None

    def site_names(self, origins: Sequence[str]) -> list[str]:
        if "" in origins:
            raise EcgfedError(
                "partitioner 'by_site' needs to know where every record came from. "
                "List several datasets, or fill the manifest's site column."
            )
        names: list[str] = []
        for origin in sorted(set(origins)):
            # A site's name is also its folder's.
            name = re.sub(r"[^\w -]", "_", origin)[:60].strip()
            while name.lower() in ("", SERVER, EVERYONE, *map(str.lower, names)):
                name += "_"
            names.append(name)
        return names

    def deal(self, counts: Integers, origins: Sequence[str], rng: np.random.Generator) -> Integers:
        return np.unique(origins, return_inverse=True)[1].astype(np.int64)
