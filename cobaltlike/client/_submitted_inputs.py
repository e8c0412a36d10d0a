"""What can be known at submission of the files that a job stages, or forgets to."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

from cobaltlike.client._submitted_files import (
    Spec,
    head_sees_the_same,
    names_known_now,
    runs_on_head,
)
from cobaltlike.faults import Fault
from cobaltlike.parsing import staged_files
from cobaltlike.parsing.text import printable, quoted

_WORDS_TRIED = 5000
_FILES_NAMED = 5
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_WORD = re.compile(r"""[^\s"'`=<>|;&(){},:\0]{1,300}""")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n\0]{1,300}(?=["'])""")
_HERE = re.compile(r"\$(?:PWD|\{PWD\}|\(pwd\))\"?/")
#: Ways in which a script commonly reads or writes a file by a relative path.
_RELATIVE_PATH = re.compile(
    r"""(?:(?<![<>=-])(?:>>?|<)[ \t]*|\btee[ \t]+(?:-a[ \t]+)?|\bopen\(|--output[ =])["']?[A-Za-z_.]
    | (?<![\w./])\./\w
    | (?:^|[;&])[ \t]*make\b""",
    re.VERBOSE | re.MULTILINE,
)


def require_inputs(spec: Spec, server: str | None = None) -> None:
    """Refuse an input that is sure to be missing, and two that would get one name."""
    for text in spec.get("get") or ():
        staged_files.split(staged_files.source_and_target(text)[0])
    taken: dict[str, str] = {}
    for text in spec.get("put") or ():
        staged_files.source_and_target(text)
        for number, own in enumerate(names_known_now(text, spec)):
            for place, path in _places(own, spec, server):
                if number == 0 and taken.setdefault(place, path) != path:
                    both = f"{printable(taken[place])} and {printable(path)}"
                    raise Fault(f"put: {both} would both be {quoted(place)}")


def _places(text: str, spec: Spec, server: str | None) -> Iterator[tuple[str, str]]:
    """Where each file of an input goes, and its path here."""
    source, target = staged_files.source_and_target(text)
    cwd = spec["outputdir"]
    source = os.path.expanduser(source)
    whole = os.path.normpath(os.path.join(cwd, source))
    if not head_sees_the_same(whole, spec, server):
        return
    if os.path.exists(whole):
        folder, name = staged_files.folder_and_name(target)
        paths = [whole]
    else:
        folder, name = target, ""
        matches = sorted(glob.glob(source, root_dir=cwd))
        paths = [os.path.normpath(os.path.join(cwd, match)) for match in matches]
    if not paths:
        raise Fault(f"put: there is no {printable(whole)}")
    for path in filter(os.path.exists, paths):
        if not os.access(path, os.R_OK):
            raise Fault(f"put: you may not read {printable(path)}")
        yield os.path.normpath(os.path.join(folder, name or os.path.basename(path))), path


def unstaged_warning(
    spec: Spec, job: Spec, contents: bytes | None, flags: str, server: str | None = None
) -> str | None:
    """What to tell a user whose script will miss the files of its folder, if it seems to use any.

    `job` is the reply to its submission. `flags` goes before the words put and get.
    """
    is_staged = bool(spec.get("put") or spec.get("get"))
    if spec.get("mode") == "interactive" or not (is_staged or job.get("image_digest")):
        return None
    script = _COMMENT.sub("", os.fsdecode(contents or b""))
    text = "\n".join([*spec.get("args", ()), script])
    names = [name for name in _mentioned(text, spec) if not _is_staged(name, spec)]
    if not names and (is_staged or not _RELATIVE_PATH.search(text)):
        return None
    with suppress(Fault):  # The job is in the queue, so this is no time for an error.
        if runs_on_head(spec | {"kernel": job["kernel"]}, server):
            return None
    if is_staged:
        problem = "the script starts in a new folder on its node, and will not find"
    else:
        problem = "the script runs on a node, and nothing is staged: unless the image mounts"
        problem += f" {printable(spec['outputdir'])}, it will not find"
    shown = ", ".join(map(quoted, names[:_FILES_NAMED])) or "the files here"
    if len(names) > _FILES_NAMED:
        shown += f" and {len(names) - _FILES_NAMED} more"
    return f"{problem} {shown}; copy inputs with {flags}put, and fetch results with {flags}get"


def _mentioned(text: str, spec: Spec) -> Iterator[str]:
    """The words that name something in the job's folder."""
    cwd = spec["outputdir"]
    text = _HERE.sub("", text)
    words = [*spec.get("args", ()), *_WORD.findall(text), *_QUOTED.findall(text)]
    names = (os.path.normpath(word) for word in words if re.search(r"\w", word))
    for name in islice(dict.fromkeys(names), _WORDS_TRIED):
        path = os.path.normpath(os.path.join(cwd, name))
        if not path.startswith(f"{cwd}/") or path == spec["command"] or "\0" in path:
            continue
        may_match = staged_files.is_pattern(name) and name.count("/") < 2
        if os.path.lexists(path) or (may_match and any(glob.iglob(name, root_dir=cwd))):
            yield name


def _is_staged(name: str, spec: Spec) -> bool:
    """Whether a path on the node may begin with something that the job puts or gets."""
    patterns = [staged_files.source_and_target(text)[0] for text in spec.get("get") or ()]
    for source, target in map(staged_files.source_and_target, spec.get("put") or ()):
        own = os.path.basename(os.path.normpath(os.path.join(spec["outputdir"], source)))
        patterns.append(os.path.join(target, own))
    first = name.partition("/")[0]
    beginnings = (os.path.normpath(pattern).partition("/")[0] for pattern in patterns)
    return any(
        each in (first, ".") or "$" in each or fnmatchcase(first, each) or fnmatchcase(each, first)
        for each in beginnings
    )
