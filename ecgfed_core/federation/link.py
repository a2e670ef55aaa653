"""One party's end of the run's transports."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecgfed_core.contracts import EVERYONE, Address, Codec, Options, Transport
from ecgfed_core.data.recording import Floats
from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.messages import Snapshot, pack, unpack

# AES-GCM and Protocol Buffers both stop at 2 GiB. The rest is room for what envelopes and Flower add.
LARGEST_MESSAGE = 2**31 - 2**20


class MessageTooLargeError(EcgfedError):
    """It can be neither sealed nor sent."""


def check_size(payload: bytes) -> None:
    if len(payload) > LARGEST_MESSAGE:
        raise MessageTooLargeError(
            f"A message of {len(payload) / 2**30:.1f} GiB is too large to seal and send: the limit is 2 GiB. "
            "Choose a smaller model, or a transport that takes fewer bytes a weight."
        )


class ClearCodec(Codec):
    """Updates as float32, for runs in which no transport hides them from the server."""

    fewest_sites = 1

    def encode(self, update: Floats, share: float = 1.0) -> bytes:
        return (update * share).astype("<f4", copy=False).tobytes()

    def accepts(self, encoded: bytes, size: int) -> bool:
        return len(encoded) == 4 * size and bool(np.isfinite(self.decode(encoded, size)).all())

    def add(self, encoded: Sequence[bytes]) -> bytes:
        return self.encode(np.sum([self.decode(part, -1) for part in encoded], axis=0))

    def decode(self, encoded: bytes, size: int) -> Floats:
        return np.frombuffer(encoded, "<f4", size)


class Link:
    """`run_keys` holds the codec's keys, where they are not in `keys` with the envelopes'."""

    def __init__(
        self,
        transports: Sequence[Transport],
        run_id: str,
        party: str,
        keys: Path,
        run_keys: Path | None = None,
    ) -> None:
        self._run_id, self._party = run_id, party
        self._envelopes = [envelope for layer in transports if (envelope := layer.envelope(party, keys))]
        hiding = transports[0].codec(party, run_keys or keys)
        self.hides_updates = hiding is not None
        self.codec = hiding or ClearCodec()

    def send(self, content: Options, number: int, recipient: str) -> bytes:
        payload = pack(content)
        check_size(payload)
        for envelope in self._envelopes:
            payload = envelope.seal(payload, Address(self._run_id, number, self._party, recipient))
        return payload

    def receive[Content: Options](
        self, payload: bytes, kind: type[Content], number: int, sender: str
    ) -> Content:
        for envelope in reversed(self._envelopes):
            payload = envelope.unseal(payload, Address(self._run_id, number, sender, self._party))
        return unpack(payload, kind)

    def seal_snapshot(self, snapshot: Snapshot) -> Snapshot | None:
        """At a site, for the others. None if the codec has no means of keeping it from the server."""
        if (envelope := self.codec.among_sites()) is None:
            return None
        sealed = envelope.seal(snapshot.payload, self._to_all_sites(snapshot))
        return snapshot.model_copy(update={"payload": sealed})

    def open_snapshot(self, snapshot: Snapshot) -> Snapshot:
        if not self.hides_updates:
            return snapshot
        if (envelope := self.codec.among_sites()) is None:
            raise RefusedMessageError("it holds a snapshot, which no site of this run can have made")
        opened = envelope.unseal(snapshot.payload, self._to_all_sites(snapshot))
        return snapshot.model_copy(update={"payload": opened})

    def _to_all_sites(self, snapshot: Snapshot) -> Address:
        return Address(self._run_id, snapshot.round, EVERYONE, EVERYONE)
