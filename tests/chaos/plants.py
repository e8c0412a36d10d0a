"""Runs a daemon with a bug put into it: python -m chaos.plants BUG serve DAEMON ..."""

import runpy
import sys
from unittest.mock import patch


def _forget_submit_keys():
    patch(
        "cobaltlike.queue_manager.submission.submissions.Submissions._earlier", return_value=None
    ).start()


def _cut_power_at_launch():
    from cobaltlike.system.execution.reconciler import GroupReconciler

    async def launch(runs, group, sound=GroupReconciler._launch):
        for name in group.nodes:
            await runs.sources.rack.drivers.power.set(runs.db.nodes[name], on=False)
        await sound(runs, group)

    GroupReconciler._launch = launch


BUGS = {"forget-submit-keys": _forget_submit_keys, "cut-power-at-launch": _cut_power_at_launch}

if __name__ == "__main__":
    BUGS[sys.argv.pop(1)]()
    runpy.run_module("cobaltlike", run_name="__main__")
