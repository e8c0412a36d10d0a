"""Show a job's output as it is written, and exit with the job's status.

Its output files must be visible on this host. Ctrl-C leaves the job as it is.

examples:
  cobaltlike follow 1000
  qsub --follow job.sh
"""

import codecs
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, TextIO

from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.cli.common.job_names import ids_of
from cobaltlike.cli.jobs._watch import JobWatch
from cobaltlike.parsing.text import printable

_FIELDS = ("outputpath", "errorpath", "starttime")
_CHUNK = 2**16


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("job", metavar="JOBID", type=checked(job_id), help="one job's id")
    options = parser.parse_args(arguments)
    return follow(parser, ids_of([options.job])[0], offsets={})


def follow(parser: Parser, jobid: int, offsets: Mapping[str, int]) -> int:
    """`offsets` says how much of some files is older than the job."""
    watch = JobWatch(parser)
    tails = dict[str, _Tail]()
    reason = None

    def show(job: dict[str, Any]) -> None:
        if job["starttime"] != "-1":  # Until then, its paths can be altered.
            for path, stream in ((job["outputpath"], sys.stdout), (job["errorpath"], sys.stderr)):
                tails.setdefault(path, _Tail(path, offsets.get(path, 0), stream))

    for jobs in watch.polls([jobid], dict.fromkeys(_FIELDS, "*")):
        for job in jobs or ():
            show(job)
            if not tails and job["reason"] != reason and sys.stderr.isatty():
                reason = job["reason"]
                parser.warn(f"job {jobid}: {reason}")
        for tail in tails.values():
            tail.copy()
    ended = watch.results([jobid], *_FIELDS)
    show(ended[0])
    for path, tail in tails.items():
        tail.copy(final=True)
        if not os.path.exists(path):
            parser.warn(f"there is no {path} on this host")
    return watch.status(ended)


class _Tail:
    def __init__(self, path: str, offset: int, stream: TextIO) -> None:
        self._path = path
        self._offset = offset
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def copy(self, final: bool = False) -> None:
        """The file is opened anew each time, which makes NFS look for news."""
        if not os.path.isfile(self._path):
            return
        with open(self._path, "rb") as source:
            status = os.fstat(source.fileno())
            if status.st_size < self._offset:
                self._offset = 0
            source.seek(self._offset)
            # What others wrote may be shown on a terminal, but must not act on it.
            as_text = status.st_uid != os.geteuid() and self._stream.isatty()
            while self._offset < status.st_size and (data := source.read(_CHUNK)):
                self._offset += len(data)
                self._stream.buffer.write(self._tamed(data, False) if as_text else data)
            self._stream.buffer.write(self._tamed(b"", final))
        self._stream.flush()

    def _tamed(self, data: bytes, final: bool) -> bytes:
        text = self._decoder.decode(data, final)
        return re.sub(r"[^\n\t]+", lambda found: printable(found[0]), text).encode()
