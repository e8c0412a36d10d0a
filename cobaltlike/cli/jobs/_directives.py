"""The #COBALT lines of a job script."""

import io
import os
import re
import shlex
from typing import NamedTuple

from cobaltlike.client._submitted_files import is_compiled
from cobaltlike.faults import Fault

MAX_READ = 2**20
# The time that shlex and argparse take grows with the square of these.
MAX_LINE = 2**17
MAX_WORDS = 5000

_BOM = b"\xef\xbb\xbf"
_COMMENT = re.compile(r"\s*#")
_QUOTED = re.compile(r"""'[^']*'?|"(?:\\.|[^"\\])*"?|\\.""")
_FOR_A_SHELL = re.compile(rb"(?!#!)|#!.*\b(?:ba|da|k|z|t?c)?sh\b")


class Directive(NamedTuple):
    """One #COBALT line: its number and its words."""

    line: int
    words: list[str]


def read_directives(script: str) -> tuple[list[Directive], list[int]]:
    """Those before the first command, and the line numbers of those that come too late."""
    if not os.access(script, os.R_OK):
        return [], []
    with open(script, "rb") as stream:
        data = stream.read(MAX_READ + 1)
    _refuse_unrunnable(script, data)
    if is_compiled(data):
        return [], []
    if len(data) > MAX_READ:
        data = data.rpartition(b"\n")[0]  # Half of a line may mean something else.
    directives = []
    late = []
    in_header = True
    count = 0
    for number, line in enumerate(data.decode(errors="surrogateescape").split("\n"), start=1):
        if found := re.match(r"\s*#COBALT\s(.*)", line):
            if in_header:
                if len(line) > MAX_LINE:
                    limit = f"the limit of {MAX_LINE:,} characters"
                    raise Fault(f"{script} line {number} is over {limit}")
                directives.append(Directive(number, _split(found[1], script, number)))
                count = count + len(directives[-1].words)
                if count > MAX_WORDS:
                    problem = f"the #COBALT lines are over the limit of {MAX_WORDS:,} words"
                    raise Fault(f"{script} line {number}: {problem}")
            else:
                late.append(number)
        elif in_header and line.strip() and not line.lstrip().startswith("#"):
            in_header = False
            if line.endswith("\r") and _FOR_A_SHELL.match(data):  # Later ones may be data.
                problem = f"{script} line {number} has a Windows (CRLF) line end"
                raise Fault(f"{problem}; convert the file with dos2unix")
    return directives, late


def _refuse_unrunnable(script: str, data: bytes) -> None:
    """The kernel would fail on these only when the job's turn has come."""
    if not data:
        raise Fault(f"{script} is empty")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Fault(f"{script} is saved as UTF-16; save it as UTF-8")
    if data.startswith(_BOM):
        raise Fault(f"{script} starts with a byte-order mark; remove it with dos2unix")
    first_line = data.partition(b"\n")[0]
    if b"\r" in first_line and not is_compiled(data):
        ends = "Windows (CRLF)" if b"\n" in data else "old Mac (CR)"
        raise Fault(f"{script} has {ends} line ends; convert them with dos2unix or mac2unix")


def _split(text: str, script: str, number: int) -> list[str]:
    """Words as a shell would see them: a comment starts only at the start of a word."""
    if "--env" in text:  # Its \: and \= must reach it, as in Cobalt.
        text = _QUOTED.sub(lambda part: "\\" * (part[0] in ("\\:", "\\=")) + part[0], text)
    stream = io.StringIO(text)
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"  # As in what was copied from a web page.
    words = []
    try:
        while not _COMMENT.match(text, stream.tell()):
            if (word := lexer.get_token()) is None:
                break
            words.append(word)
    except ValueError as error:
        raise Fault(f"{script} line {number}: {str(error).lower()}") from None
    if re.search("[\udc80-\udcff]", "".join(words)):
        raise Fault(f"{script} line {number} is not UTF-8; save the file as UTF-8")
    return words
