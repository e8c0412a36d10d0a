"""Runs the agent. Only the ramdisk's init does this."""

import logging
import sys
from pathlib import Path

from cobaltlike.agent.linux import LinuxMachine
from cobaltlike.agent.loop import Agent
from cobaltlike.agent.protocol import HEAD_OPTION, PIN_OPTION


def main() -> None:
    words = (word.partition("=") for word in Path("/proc/cmdline").read_text().split())
    options = {name: value for name, _, value in words}
    if not (options.get(HEAD_OPTION) and options.get(PIN_OPTION)):
        sys.exit(f"cobaltlike: the kernel's command line lacks {HEAD_OPTION} or {PIN_OPTION}")
    logging.basicConfig(level=logging.INFO, format="cobaltlike: %(message)s")
    Agent(LinuxMachine(), options[HEAD_OPTION], options[PIN_OPTION]).run()


if __name__ == "__main__":
    main()
