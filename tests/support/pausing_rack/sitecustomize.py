"""On a lab's PYTHONPATH, this lets a test pause the rack's agents in the middle of a step."""

import os
import sys
import time
from pathlib import Path

#: What the agent says that it is doing, and whether some of that must be done already.
STEPS = {
    "erase": ("erasing ", True),
    "write": ("writing the image", True),
    "configure": ("writing the keys", False),
    "start": ("starting the image", False),
}

if "cobaltlike.lab.rack" in sys.orig_argv:
    from cobaltlike.agent.work import Work

    def advance(work, fraction, detail, real=Work.advance, folder=Path(os.environ["PAUSES"])):
        real(work, fraction, detail)
        for step, (words, is_partly_done) in STEPS.items():
            if detail.startswith(words) and (fraction > 0.1 or not is_partly_done):
                while (folder / f"{step}.wanted").exists():
                    (folder / f"{step}.{id(work)}.reached").touch()
                    work.check()
                    time.sleep(0.02)

    Work.advance = advance
