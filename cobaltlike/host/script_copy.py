"""The copy from which a job runs its script, which script_copy.sh makes and removes."""

import os
from pathlib import Path

#: The shell functions `place_copy` and `remove_copy`.
FUNCTIONS = Path(__file__).with_suffix(".sh").read_text()


def new_tag() -> str:
    """Names one run's copy. Nobody can guess it, and take that name first."""
    return os.urandom(6).hex()
