"""The lines of a job's .cobaltlog. Workflow tools learn from them how a job has ended."""

import os
import time
from contextlib import suppress

DELETED = "Info: user delete requested; removing job from the queue"
TIMED_OUT = "Info: maximum execution time exceeded; initiating job termination"
CUT_SHORT = "Info: the job cannot go on; initiating job termination"

_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK


def completed(status: int, is_normal: bool = True) -> str:
    """RADICAL-SAGA takes a job that has no such line for a success, so every job gets one."""
    manner = "normally" if is_normal else "abnormally"
    result = f"task completed {manner} with an exit code of {status}"
    return f"Info: {result}; initiating job cleanup and removal"


def stamped(text: str) -> str:
    """Cobalt's time stamp before each line that is not indented. RADICAL-SAGA reads only UTC."""
    now = time.strftime("%a %b %d %H:%M:%S %Y +0000 (UTC)", time.gmtime())
    lines = (line if line.startswith(" ") else f"{now} {line}" for line in text.split("\n"))
    return "".join(f"{line}\n" for line in lines)


def append(path: str, text: str) -> None:
    """A log that cannot be written is no reason to fail a job."""
    with suppress(OSError):
        file = os.open(path, _APPEND, 0o666)
        try:
            os.write(file, text.encode(errors="replace"))
        finally:
            os.close(file)
