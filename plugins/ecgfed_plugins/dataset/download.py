"""One file over HTTP, on connections that are kept open, and with retries of whatever may pass."""

import hashlib
from contextlib import suppress
from threading import Event
from typing import IO

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

TIMEOUT = (10, 60)
# A busy server gets about 90 s. A host that cannot be reached gets 7 s, since the user may simply be offline.
RETRY = Retry(
    total=8,
    connect=4,
    read=5,
    other=2,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.5,
    backoff_max=30,
    backoff_jitter=0.2,
)
LONGEST_RETRY_AFTER = 300
# One for the process, since a dataset fetches its index and its records in several calls.
SESSION = requests.Session()


class DownloadError(Exception):
    """Its text is the cause, as a clause."""


def download(url: str, file: IO[bytes], checksum: str | None, stop: Event) -> None:
    """Fill `file`, or raise DownloadError. Setting `stop` ends a transfer or a wait.

    The loop is here because an adapter's own retries end where the body begins, and cannot be interrupted.
    """
    transfer, retry, furthest = _Transfer(url, file, stop), RETRY, 0
    while not stop.is_set():
        try:
            transfer.complete(checksum)
            return
        except (requests.RequestException, DownloadError) as error:
            if transfer.resumed and file.tell() > furthest:
                retry = RETRY  # However often a link drops, a file that keeps growing will arrive.
            furthest = max(furthest, file.tell())
            retry, seconds = _after(error, retry)
        stop.wait(seconds)
    raise DownloadError("it was stopped")


class _Transfer:
    """A file's bytes so far, which the next request continues if the server can do that."""

    def __init__(self, url: str, file: IO[bytes], stop: Event) -> None:
        self.url, self.file, self.stop = url, file, stop
        self.digest, self.resumed = hashlib.sha256(), False

    def complete(self, checksum: str | None) -> None:
        start, self.resumed = self.file.tell(), False
        # The bytes so far were counted after decompression.
        headers = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"} if start else {}
        with SESSION.get(self.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            if not response.ok:
                response.raw.drain_conn()  # Unread, the error page would cost the connection.
                if start and response.status_code == requests.codes.range_not_satisfiable:
                    self._discard()
                    raise DownloadError("the connection failed")
                response.raise_for_status()
            self.resumed = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
            if not self.resumed:
                self._discard()
            for chunk in response.iter_content(1 << 14):
                if self.stop.is_set():
                    raise DownloadError("it was stopped")
                self.digest.update(chunk)
                self.file.write(chunk)
        # A body without a stated length can be cut off with no other sign.
        if checksum not in (None, self.digest.hexdigest()):
            self._discard()
            raise DownloadError("it arrived with the wrong checksum, and was discarded")

    def _discard(self) -> None:
        self.file.seek(0)
        self.file.truncate()
        self.digest = hashlib.sha256()


def _after(error: Exception, retry: Retry) -> tuple[Retry, float]:
    """The retries left and the seconds to wait, or DownloadError if it is no use going on."""
    cause, asked = str(error) if isinstance(error, DownloadError) else "the connection failed", 0.0
    with suppress(MaxRetryError):
        if isinstance(error, requests.HTTPError) and error.response is not None:
            cause = f"HTTP {error.response.status_code}"
            if not retry.is_retry("GET", error.response.status_code):
                raise DownloadError(cause) from None
            retry = retry.increment("GET", response=error.response.raw)
            with suppress(InvalidHeader):
                asked = retry.get_retry_after(error.response.raw) or 0
        else:
            retry = retry.increment("GET", error=_reason(error))
        return retry, max(retry.get_backoff_time(), min(asked, LONGEST_RETRY_AFTER))
    raise DownloadError(f"{cause}, in {len(retry.history) + 1} tries") from None


def _reason(error: Exception) -> Exception:
    """The urllib3 error that requests wrapped, by whose kind Retry counts."""
    inner = error.args[0] if error.args else None
    if isinstance(inner, MaxRetryError):
        inner = inner.reason
    return inner if isinstance(inner, Exception) else error
