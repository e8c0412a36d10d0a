"""Turns the bytes of a file that a person has saved into text."""

import math

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode(data: bytes) -> str:
    """The text, with Unix line ends. Raises ValueError."""
    from charset_normalizer import from_bytes  # Slow to import, and most commands read no file.

    # The library's scores are made for prose. On tables and settings they refuse good files and
    # take some UTF-8 for cp1252, so it gets next to nothing to score, and goes by what decodes.
    match = from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise ValueError("this is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
