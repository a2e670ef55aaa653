"""The largest recording that is read. A 48-hour, 12-lead Holter at 1,000 Hz has 2 billion values."""

from ecgfed_core import UnusableRecordError

MAX_VALUES = 10**10
MAX_DAYS = 31
MAX_CHANNELS = 512
MAX_FILE_BYTES = 10**11
MAX_HEADER_BYTES = 10**6
# The WFDB format allows 255. wfdb takes time with the square of a line's length.
MAX_HEADER_LINE = 1000
MIN_RATE, MAX_RATE = 25, 50_000
# Values decoded at a time, which bounds the memory needed beside the result.
BLOCK_VALUES = 1 << 20


def check_limit(amount: float, limit: float, what: str) -> None:
    if amount > limit:
        raise UnusableRecordError("too large", f"{amount:,.0f} {what}, and the limit is {limit:,}. Split it")


def check_size(leads: int, samples: float, rate: float | None) -> None:
    check_limit(leads * samples, MAX_VALUES, "values")
    if rate and rate >= MIN_RATE:
        check_limit(samples / rate / 86_400, MAX_DAYS, "days")
