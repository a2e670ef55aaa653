from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import Field

from ecgfed_core import (
    KEYS,
    EcgfedError,
    RecordNote,
    RunFolder,
    deal_sites,
    load_cohort,
    write_csv,
    write_file,
)
from ecgfed_core.contracts import SERVER, Fleet, Job, Runtime, Transport


class Local(Runtime):
    """Simulates every site on this machine, side by side in worker processes."""

    name = "local"

    workers: int | None = Field(
        None, ge=1, le=1024, description="Processes; else one a core. 1 stays in this one."
    )

    @contextmanager
    def start(self, job: Job) -> Iterator[Fleet]:
        from ecgfed_plugins.shared.workers import SiteSpec, count_workers, start_workers

        config, folder = job.config, job.folder
        with start_workers(count_workers(self.workers, config), config, job.observer) as workers:
            cohort = load_cohort(config, job.observer)
            if cohort.lost_sites and not config.partitioner.site_count():
                raise EcgfedError(
                    f"Every record of {', '.join(cohort.lost_sites)} was left out, so the run would lack "
                    "that site. Mend its records, or take them out of the dataset."
                )
            holdings = deal_sites(cohort, config)
            if config.partitioner.site_count() and len({*cohort.record_sites}) > 1:
                job.observer.note(
                    f"{config.partitioner.title} deals the patients anew. "
                    'To keep the sites that the data names, set partitioner = "by_site".'
                )
            if cohort.notes:
                write_csv(folder.record_notes, [RecordNote._fields, *cohort.notes])
            _provision(config.transport, folder, list(holdings))

            from ecgfed_core import SERVER_NODE
            from ecgfed_plugins.shared.local_grid import LocalGrid

            nodes = {site: SERVER_NODE + 1 + index for index, site in enumerate(holdings)}
            homes = {site: folder.sites.resolve() / site for site in holdings}
            specs = {
                nodes[site]: SiteSpec(
                    site, config, folder.run_id, home, home / KEYS, cohort.folder, holdings[site], len(homes)
                )
                for site, home in homes.items()
            }
            yield Fleet(LocalGrid(specs, workers), nodes, folder.server / KEYS)


def _provision(transports: Sequence[Transport], folder: RunFolder, sites: list[str]) -> None:
    """Make every party's keys, unless a start that got past this point already did."""
    done = folder.server / KEYS / "complete"
    if not done.exists():
        keys = {SERVER: folder.server / KEYS} | {site: folder.sites / site / KEYS for site in sites}
        for transport in transports:
            transport.provision(keys)
        write_file(done, b"")
