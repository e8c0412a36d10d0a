"""Build the kernel and the ramdisk in which the agent erases nodes and writes images.

They are written to FOLDER as `vmlinuz` and `initrd`, with two loaders for starting an image by a
reboot. This needs no root, but it needs apt with Debian's package lists. Run it again after
upgrading cobaltlike, and to get a newer kernel.

examples:
  cobaltlike ramdisk /srv/tftp/agent
  cobaltlike ramdisk /srv/tftp/agent --firmware ./firmware
"""

import sys
from pathlib import Path

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.ramdisk.build import build_ramdisk


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where the files go")
    parser.add_argument(
        "--firmware", metavar="FOLDER", type=Path, help="files for the ramdisk's /lib/firmware"
    )
    parser.add_argument(
        "--cache", metavar="FOLDER", type=Path, help="instead of ~/.cache/cobaltlike/ramdisk"
    )
    options = parser.parse_args(arguments)
    build_ramdisk(
        options.folder, options.firmware, options.cache, lambda text: print(text, file=sys.stderr)
    )
    print(options.folder / "vmlinuz", options.folder / "initrd", sep="\n")
    return 0
