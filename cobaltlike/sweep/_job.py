"""What a sweep's job does: the steps that have no current result, on the job's nodes."""

import fcntl
import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from cobaltlike.client._remote.hosts import Host, hosts_of_this_job
from cobaltlike.faults import Fault
from cobaltlike.model.roles import NodeRole, nodes_by_role
from cobaltlike.parsing.text import printable
from cobaltlike.sweep._digests import content_digest, step_digest
from cobaltlike.sweep._journal import Journal, read_record
from cobaltlike.sweep._nodes import StepNodes
from cobaltlike.sweep._plan import Plan, Step
from cobaltlike.sweep._results import Results, log_of, matches
from cobaltlike.sweep._status import STEP_FAILED

_SCRATCH = "moving-"
_BROKEN_PIPE = " (a command wrote to a pipe whose reader, such as head, had ended)"


def carry_out(record_file: str, key: str) -> int:
    """The job's exit status. Its last line of output says why it failed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        record = read_record(Path(record_file))
        journal = Journal(Path(record_file).parents[1])
        if record.key != key:
            raise Fault("a later job has taken this one's place")
        if journal.is_cancelled:
            raise Fault("the sweep was cancelled")
        _Steps(journal.folder.parent, record.plan).run()
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM
    except (Fault, OSError) as error:
        print(printable(str(error)))
        return STEP_FAILED
    return 0


class _Steps:
    def __init__(self, base: Path, plan: Plan) -> None:
        self._base = base
        self._plan = plan
        self._results = Results(base, plan)
        self._hosts = hosts_of_this_job()
        self._jobid = int(os.environ["COBALT_JOBID"])

    def run(self) -> None:
        with self._own_folder():
            for step in self._results.begin():
                self._run_with_log(step)

    @contextmanager
    def _own_folder(self) -> Iterator[None]:
        """Another sweep may name the same folder. Its job goes first, and ours sees its outputs."""
        notes = self._results.notes
        notes.mkdir(parents=True, exist_ok=True)
        with open(notes / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for leftover in notes.glob(f"{_SCRATCH}*/"):
                shutil.rmtree(leftover, ignore_errors=True)
            yield

    def _run_with_log(self, step: Step) -> None:
        log = self._results.folder / log_of(step)
        scratch = Path(mkdtemp(prefix=_SCRATCH, dir=self._results.notes))
        _log_line(log, f"job {self._jobid} begins step {step.name}")
        try:
            self._run(step, log, scratch)
        except (Fault, OSError) as error:
            problem = f"step {step.name} {error}"
            _log_line(log, problem)
            raise Fault(f"{problem}; see {Path(self._plan.results, log.name)}") from None
        except KeyboardInterrupt:
            _log_line(log, f"step {step.name} was stopped, with its job")
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        _log_line(log, f"step {step.name} is done")

    def _run(self, step: Step, log: Path, scratch: Path) -> None:
        download = scratch / "download"
        download.mkdir()
        with StepNodes(self._hosts_of(step), step) as nodes:
            with _doing("put its inputs"):
                uses = self._results.uses(step)
                nodes.put(self._inputs(step))
                self._require_planned_inputs(step)
            try:
                self._run_and_fetch(step, nodes, log, download)
            except (Fault, KeyboardInterrupt):
                self._save_unfinished(step, nodes, log, scratch)
                raise
        with _doing("store its outputs"):
            names = [host.name for host in self._hosts]
            self._results.accept(step, download, uses, self._jobid, names)

    def _hosts_of(self, step: Step) -> list[Host]:
        if step.role is None:
            return self._hosts
        roles = [NodeRole(role["name"], role["nodes"]) for role in self._plan.request["roles"]]
        names = nodes_by_role(roles, [host.name for host in self._hosts])[step.role]
        return [host for host in self._hosts if host.name in names]

    def _run_and_fetch(self, step: Step, nodes: StepNodes, log: Path, download: Path) -> None:
        with _doing("run"):
            status = nodes.run(self._plan.parameters, log)
        if status:
            hint = _BROKEN_PIPE if status == 128 + signal.SIGPIPE else ""
            raise Fault(f"exited with status {status}{hint}")
        with _doing("get its outputs"):
            if clash := nodes.get(download):
                raise Fault(clash)
        for pattern in step.get:
            if not matches(download, pattern):
                raise Fault(f"left no {pattern}")

    def _save_unfinished(self, step: Step, nodes: StepNodes, log: Path, scratch: Path) -> None:
        """Keep what a step that failed or was stopped has left, where it counts as no result."""
        if not step.get:
            return
        stop = None
        while True:
            download = Path(mkdtemp(dir=scratch), "files")
            try:
                nodes.get(download)
            except KeyboardInterrupt as interrupt:
                if stop is None:  # The job's SIGTERM may come after the step has died of it.
                    stop = interrupt
                    continue
            except (Fault, OSError) as error:
                _log_line(log, f"not all that step {step.name} left could be fetched: {error}")
            break
        with suppress(OSError):
            if any(download.iterdir()):
                name = self._results.keep_unfinished(step, download, self._jobid)
                _log_line(log, f"what step {step.name} left is in {name}")
        if stop:
            raise stop

    def _inputs(self, step: Step) -> dict[str, Path]:
        """By their paths in the step's folder."""
        folder = self._results.folder
        receipts = self._results.receipts()
        given = {name: folder / name for need in step.needs for name in receipts[need].outputs}
        return {os.path.basename(path): self._base / path for path in step.put} | given

    def _require_planned_inputs(self, step: Step) -> None:
        """Checked after the copy, so that the receipt's digest is of what the nodes got."""
        digests = (content_digest(self._base / path) for path in step.put)
        if step_digest(step, digests) != step.digest:
            raise Fault("they changed after the job was submitted; run the sweep again")


@contextmanager
def _doing(what: str) -> Iterator[None]:
    try:
        yield
    except (Fault, OSError) as error:
        raise Fault(f"could not {what}: {error}") from None


def _log_line(log: Path, text: str) -> None:
    with suppress(OSError), log.open("a") as stream:
        print(f"== {time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}", file=stream)
