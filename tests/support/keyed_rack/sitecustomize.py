"""On a lab's PYTHONPATH, this saves the keys that each agent is given, for a real sshd."""

import os
import sys
from pathlib import Path

if "cobaltlike.lab.rack" in sys.orig_argv:
    from cobaltlike.lab.simulated_machine import SimulatedMachine

    def configure(machine, disk, access, real=SimulatedMachine.configure):
        real(machine, disk, access)
        folder = Path(os.environ["NODE_FOLDERS"], access.hostname)
        (folder / "host_key").write_text(access.host_key)
        for old in folder.glob("keys.*"):
            old.unlink()
        for user in ("root", access.user):
            (folder / f"keys.{user}").write_text("\n".join(access.authorized_keys) + "\n")
            (folder / f"keys.{user}").chmod(0o644)

    SimulatedMachine.configure = configure
