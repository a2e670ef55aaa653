"""A local copy of a PhysioNet project, completed by download and held to the publisher's checksums."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from ecgfed_core import EcgfedError, Observer, file_digest, replacing
from ecgfed_plugins.shared.files import check_may_download, data_home

PHYSIONET = "https://physionet.org/files"
CHECKSUMS = "SHA256SUMS.txt"
CONNECTIONS = 4
OUTSIDE = re.compile(r"^/|[:\\]|(^|/)\.\.(/|$)")


@dataclass(frozen=True)
class Project:
    """Without a `url`, the folder is the user's own, and nothing is downloaded into it."""

    url: str | None
    folder: Path

    @classmethod
    def locate(cls, name: str, version: str, path: str | None, mirror: str) -> Project:
        if path:
            return cls(None, Path(path).expanduser())
        return cls(f"{mirror}/{name}/{version}", data_home() / name)

    def listed(self, suffix: str) -> list[str]:
        """The project's files of one kind, by its list of checksums."""
        if not self._checksums():
            check_may_download(self.folder)
            self._fetch(CHECKSUMS, None)
        if names := sorted(name for name in self._checksums() if name.endswith(suffix)):
            return names
        raise EcgfedError(f"{self.folder / CHECKSUMS} lists no {suffix} file. Delete it, and try again.")

    def download(self, names: Sequence[str], observer: Observer) -> None:
        """Fetch the files that are missing. The network is not touched if none is."""
        missing = [name for name in names if not (self.folder / name).exists()]
        if not missing or not self.url:
            return
        check_may_download(self.folder)
        observer.note(f"Downloading {len(missing)} files from {self.url} to {self.folder}.")
        checksums = self._checksums()
        if not checksums.keys() >= set(missing):
            self._fetch(CHECKSUMS, None)
            checksums = self._checksums()
        if unlisted := [name for name in missing if name not in checksums]:
            (self.folder / CHECKSUMS).unlink()
            raise EcgfedError(f"{self.url}/{CHECKSUMS} does not list {unlisted[0]}. {self._by_hand()}")
        pool, stop = ThreadPoolExecutor(CONNECTIONS), Event()
        try:
            observer.progress("Downloading", 0, len(missing))
            fetches = [pool.submit(self._fetch, name, checksums[name], stop) for name in missing]
            for done, fetch in enumerate(as_completed(fetches), 1):
                fetch.result()
                observer.progress("Downloading", done, len(missing))
        finally:
            stop.set()  # After a failure or Ctrl-C, the other files' retries are not waited for.
            pool.shutdown(cancel_futures=True)

    def digests(self, names: Sequence[str], skip_missing: bool = False) -> dict[str, str]:
        """Each file's SHA-256, which must be the publisher's wherever the folder lists one."""
        checksums, digests = self._checksums(), {}
        for name in names:
            path = self.folder / name
            if skip_missing and not path.is_file():
                continue
            if not skip_missing and not path.exists():
                raise EcgfedError(f"{path} is missing. Add it, or select only the records that are there.")
            digests[name] = file_digest(path)
            if checksums.get(name, digests[name]) != digests[name]:
                raise EcgfedError(
                    f"{path} does not match its checksum. Delete it to get a fresh copy or, "
                    f"if you changed it on purpose, delete {CHECKSUMS} there."
                )
        return digests

    def verify(self, names: Sequence[str]) -> None:
        """Hold those of the files that are there to the publisher's checksums, if the folder has any."""
        if (self.folder / CHECKSUMS).exists():
            self.digests(names, skip_missing=True)

    def _checksums(self) -> dict[str, str]:
        path = self.folder / CHECKSUMS
        lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
        listed = {name.strip(" *"): digest for digest, _, name in (line.partition(" ") for line in lines)}
        # Only listed files are fetched, so this keeps a mirror from naming a place outside the folder.
        return {name: digest for name, digest in listed.items() if not OUTSIDE.search(name)}

    def _fetch(self, name: str, checksum: str | None, stop: Event | None = None) -> None:
        from ecgfed_plugins.dataset.download import DownloadError, download

        try:
            with replacing(self.folder / name) as file:
                download(f"{self.url}/{name}", file, checksum, stop or Event())
        except DownloadError as error:
            raise EcgfedError(
                f"Could not download {name}: {error}. Running again keeps the files that arrived. "
                f"{self._by_hand()}"
            ) from None
        except OSError as error:
            raise EcgfedError(
                f"Could not save {self.folder / name}: {error.strerror}. Set ECGFED_DATA to another folder."
            ) from None

    def _by_hand(self) -> str:
        return (
            f"Put the files of {self.url}/ in {self.folder}, "
            f"or set ECGFED_DATA to a folder that holds {self.folder.name}/."
        )
