"""What a site's log says of each run: the model, the protection, and the bytes that left."""

from pathlib import Path

from ecgfed_core import RunConfig, write_file
from ecgfed_core.contracts import PLAINTEXT_UPDATES, Promise

BYTES_SENT = "bytes_sent.txt"


def describe_noise(promise: Promise | None) -> str:
    if not promise:
        return "without differential privacy"
    return (
        f"with differential privacy at epsilon {promise.epsilon:g} and delta {promise.delta:g} "
        f"per {promise.unit}"
    )


def describe_run(config: RunConfig, weights: int) -> str:
    promise = config.privacy.promise()
    shared = ", whose noise the sites share" if promise and promise.trusts_other_sites else ""
    reads = "cannot" if config.rules_out(PLAINTEXT_UPDATES) else "can"
    return (
        f"The model is {config.model.name}, with {weights:,} trained weights, for "
        f"{', '.join(config.shape.classes)}. It trains {describe_noise(promise)}{shared}. The transport is "
        f"{' and '.join(layer.name for layer in config.transport)}, so the server {reads} read this site's "
        "updates."
    )


def add_bytes_sent(run: Path, size: int) -> int:
    """The run's total, which is kept in its folder so that it outlasts a restart."""
    path = run / BYTES_SENT
    before = path.read_bytes() if path.exists() else b""
    total = size + (int(before) if before.isdigit() else 0)
    write_file(path, str(total).encode())
    return total
