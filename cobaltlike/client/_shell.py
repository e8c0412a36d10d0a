"""Commands as words or as text for /bin/sh, and the strict mode in which no failure is lost."""

import os
import re
import shlex
from collections.abc import Sequence

from cobaltlike.faults import Fault

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]

_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
# Debian 12's sh has no pipefail. With xpg_echo, bash's echo reads backslashes as that sh does.
_WITH_PIPEFAIL = """\
if (set -o pipefail) 2>/dev/null; then
    set -- /bin/sh
elif command -v bash >/dev/null; then
    set -- bash --posix --norc -O xpg_echo
else
    echo "a failure in a pipeline would go unseen: /bin/sh has no pipefail, and there is no" \\
        "bash; install bash, or move the pipeline into a script" >&2
    exit 126
fi
exec "$@" -e -o pipefail -c {text}"""


def strict(text: str) -> str:
    """Text for /bin/sh that runs this text, and stops at the first command or pipeline to fail."""
    if _PIPE.search(text):
        return _WITH_PIPEFAIL.format(text=shlex.quote(text))
    return f"set -e; {text}"


def words_of(command: Command) -> list[str]:
    """The program and its arguments. Text of several lines runs in strict mode."""
    if not command:
        raise Fault("the command is empty")
    if isinstance(command, str):
        return ["/bin/sh", "-c", strict(command) if "\n" in command.strip() else command]
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]


def line_of(command: Command) -> str:
    """The same as text for /bin/sh."""
    words = words_of(command)
    return words[-1] if isinstance(command, str) else f"exec {shlex.join(words)}"


def label_of(command: Command) -> str:
    """The command as its user wrote it, for a message."""
    return command if isinstance(command, str) else shlex.join(words_of(command))


def program_of(command: Command) -> str:
    """Its first word, or nothing if only a shell can tell."""
    if not isinstance(command, str):
        return words_of(command)[0]
    found = re.match(r"\s*([\w./+-]+)(\s|$)", command)
    return found[1] if found else ""
