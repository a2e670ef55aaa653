"""WFDB beat annotations as the five classes of ANSI/AAMI EC57."""

from collections.abc import Sequence

import numpy as np

from ecgfed_core.contracts import Annotations, Integers

# Every beat that WFDB defines. Its scorer, bxb, gives the classes of B, n, r and ?, which MIT-BIH lacks.
SYMBOLS = {"N": "NLRBej", "S": "AaJSn", "V": "VEr", "F": "F", "Q": "/fQ?"}
CLASSES = tuple(SYMBOLS)
_LABELS = {symbol: label for label, symbols in enumerate(SYMBOLS.values()) for symbol in symbols}


def beat_annotations(samples: Integers, symbols: Sequence[str]) -> Annotations:
    """Keep the beats; rhythm changes, noise marks and flutter waves are not beats."""
    beats = [index for index, symbol in enumerate(symbols) if symbol in _LABELS]
    labels = np.array([_LABELS[symbols[index]] for index in beats], np.int64)
    return Annotations(np.asarray(samples, np.int64)[beats], labels)
