"""Runs a daemon with a bug put into it: python -m chaos.plants BUG serve DAEMON ..."""

import runpy
import sys
from unittest.mock import patch


def _forget_submit_keys():
    patch("cobaltlike.queue_manager.submissions.Submissions._earlier", return_value=None).start()


def _cut_power_when_ready():
    async def step(watch, node):
        await watch._bench.hardware.power.set(node, on=False)

    patch("cobaltlike.system.watch.Watch.step", step).start()


BUGS = {"forget-submit-keys": _forget_submit_keys, "cut-power-when-ready": _cut_power_when_ready}

if __name__ == "__main__":
    BUGS[sys.argv.pop(1)]()
    runpy.run_module("cobaltlike", run_name="__main__")
