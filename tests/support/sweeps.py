"""Sweeps against the real daemons on a fake clock. Their jobs are only acted out."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from cobaltlike.faults import Unavailable
from cobaltlike.sweep import Sweep, _daemons, _run, _sweep
from cobaltlike.sweep._journal import read_record
from cobaltlike.sweep._results import NOTES, Results, log_of

STEPS = "steps: [{name: work, run: ./work, get: [out]}]\n"


class Killed(BaseException):
    """Stands for SIGKILL: nothing in a sweep catches it."""


class Bench:
    """`behave` takes a job's parameters, and gives its seconds and its exit status."""

    Killed = Killed

    def __init__(self, world, folder):
        self.world, self.folder, self.file = world, folder, folder / "test.yaml"
        self.behave = lambda parameters: (20, 0)
        self.meanwhile = self.before_call = self.after_call = lambda *arguments: None
        self.started, self.running, self.crowds, self.steps = [], {}, [], []
        self.managed_images = None  # What the image store answers, if there is one.
        self._jobids = {}
        self._start, world.forker._start = world.forker._start, self._act_out
        self._end, world.forker._end = world.forker._end, self._leave_outputs
        self.deadline = world.clock.seconds() + 5000
        folder.mkdir()

    def write(self, text, steps=STEPS):
        self.file.write_text(f"{text}\n{steps}")
        return Sweep(self.file)

    def add_image_and_queue(self, image, queue):
        for stage in ("build", "boot"):
            shutil.copy(
                self.world.links / f"{stage}-default", self.world.links / f"{stage}-{image}"
            )
        self.world.queue_manager.add_queues([{"name": queue, "state": "running"}])
        self.world.system.set_attributes([{"name": "*"}], {"queue": f"default:{queue}"})

    def run_until(self, condition):
        """Kill the run as soon as this holds."""

        def look():
            if condition():
                raise Killed

        self.meanwhile = look
        with pytest.raises(Killed):
            Sweep(self.file).run()
        self.meanwhile = lambda: None

    def jobs(self, method="get_jobs"):
        fields = dict.fromkeys(["jobid", "jobname", "state", "envs", "attrs", "walltime"], "*")
        return getattr(self.world.queue_manager, method)([fields])

    def drain(self):
        self.world.until(lambda: not self.jobs())

    def connect(self, component, server, patience_s=None):
        def call(method, *arguments):
            if component == "image-store":
                if self.managed_images is None:
                    raise Unavailable("image-store is not running")
                return self.managed_images
            self.before_call(method)
            wire = self.world.called_by("alice", component)
            result = getattr(wire, method)(*json.loads(json.dumps(arguments)))
            self.after_call(method)
            return result

        return SimpleNamespace(call=call)

    def sleep(self, seconds):
        assert self.world.clock.seconds() < self.deadline, "the sweep never ends"
        self.world.wait(15)
        self.meanwhile()

    def _act_out(self, task):
        if task.argv[0] == "/bin/sh" and task.name not in self.world.forker.reports:
            plan = self.running[task.name] = read_record(Path(task.argv[-2])).plan
            self._jobids[task.name] = int(task.env["COBALT_JOBID"])
            self.started.append(plan.parameters)
            self.crowds.append([plan.parameters for plan in self.running.values()])
            task = replace(task, argv=["sleep", *map(str, self.behave(plan.parameters))])
        return self._start(task)

    def _leave_outputs(self, name, status, why=""):
        if (plan := self.running.pop(name, None)) and status == 0:
            results = Results(self.folder, plan)
            for step in results.begin():
                (download := results.folder / NOTES / step.name).mkdir(parents=True, exist_ok=True)
                self.steps.append((plan.parameters, step.name))
                for output in step.get:
                    (download / output).write_text(step.run)
                (results.folder / log_of(step)).touch()
                results.accept(step, download, results.uses(step), self._jobids[name])
        self._end(name, status, why)

    def stand_in(self, monkeypatch):
        """For the daemons' sockets, and for the time."""
        monkeypatch.setattr(_daemons, "Connection", self.connect)
        for module in (_sweep, _run):
            monkeypatch.setattr(module, "time", SimpleNamespace(sleep=self.sleep))
