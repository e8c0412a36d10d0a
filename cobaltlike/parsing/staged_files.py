"""The SOURCE > TARGET texts that say which files go to and from a job's hosts.

The Python client and the head node both read them here, so they mean the same to both.
"""

import posixpath
import re
import shlex
from pathlib import PurePosixPath

from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted

#: Of a job's inputs, and of its outputs.
MAX_ENTRIES = 1000

_MAGIC = re.compile(r"[*?[]")
# Some shells take . and .. for matches of .*
_SKIP_DOTS = (
    'for cl_f do shift; case $cl_f/ in ./*/./*|././*|*/../*) ;; *) set -- "$@" "$cl_f"; esac; done'
)


def source_and_target(text: str) -> tuple[str, str]:
    """From SOURCE or SOURCE > TARGET."""
    source, *rest = (part.strip() for part in text.split(">"))
    if not source or len(rest) > 1 or rest == [""] or "\0" in text:
        raise Fault(f"{quoted(text)} is not SOURCE or SOURCE > TARGET")
    return source, rest[0] if rest else "."


def job_folder(scratch: str, key: str, host: str) -> str:
    """A run's own folder on one of its hosts. The working folder is `work` in it."""
    return f"{scratch}/cobaltlike-{key}-{host}"


def is_pattern(text: str) -> bool:
    return bool(_MAGIC.search(text))


def folder_and_name(target: str) -> tuple[str, str]:
    """Where an input that is no pattern goes. The name is empty if it keeps its own."""
    folder, name = posixpath.split(target)
    return (target, "") if name in ("", ".", "..", "~") else (folder or ".", name)


def split(pattern: str) -> tuple[str, str]:
    """The folder in which an output's pattern begins, and the rest."""
    parts = PurePosixPath(pattern).parts or (".",)
    first = next((n for n, part in enumerate(parts) if is_pattern(part)), len(parts) - 1)
    if ".." in parts[first:] or parts[first].startswith("/"):
        raise Fault(f"{quoted(pattern)} gives what it matches no name to go by")
    return str(PurePosixPath(*parts[:first])), str(PurePosixPath(*parts[first:]))


def as_folder(folder: str) -> str:
    """A folder on a host, as a word for its shell."""
    if folder == "~" or folder.startswith("~/"):
        return f'"$HOME"{shlex.quote(folder[1:])}'
    return shlex.quote(folder if folder.startswith("/") else f"./{folder}")


def as_glob(pattern: str) -> str:
    """A word in which nothing but its wildcards means anything to the shell."""
    parts = re.split(r"([][*?!-]+)", pattern)
    return "".join(part if n % 2 or not part else shlex.quote(part) for n, part in enumerate(parts))


def matching(pattern: str) -> str:
    """Shell commands that leave a relative pattern's matches in "$@", or else the pattern."""
    may_match_dots = any(part.startswith(".") and is_pattern(part) for part in pattern.split("/"))
    return f"set -- {as_glob(f'./{pattern}')}\n{_SKIP_DOTS if may_match_dots else ''}"
