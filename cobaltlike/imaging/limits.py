"""The limits on what an image is made from, and the refusal of a source."""

from cobaltlike.faults import Fault
from cobaltlike.parsing.sizes import as_size

MAX_CONTENTS = 512 << 30  # Of a disk, of a root folder, and of all that is decompressed.
MAX_MEMBERS = 2_000_000
MAX_HEADER = 1 << 20  # Of one member of a tarball.
MAX_METADATA = 512 << 20  # All members' names, link targets and extended attributes.
MAX_DIGITS = 255  # In a row, in such a header.
MAX_PADDING = 16 << 20  # After the end of a tarball.
MAX_UNUSED = 4 << 30  # After the end of a disk, in a file that unpacks to very much.
MAX_PATH = 4095
MAX_LINKS = 40  # Symbolic links that are followed for one path, as in Linux.
MAX_LAYERS = 256
MAX_MANIFEST = 4 << 20
MAX_INDEX_DEPTH = 4
MAX_PARTITIONS = 256
MAX_LISTING = 16 << 20  # What debugfs may print about one folder.
MAX_LOOKS = 1000  # Runs of debugfs for one disk.
MAX_SCRIPT = 4 << 20  # That is run in a new system.
MAX_REPORT = 1 << 20  # Each of a node's greeting, list of mounts and error messages.
MAX_SILENCE_S = 600  # Of a node that is being saved.


class BadImage(Fault):
    """A source that is damaged, unsafe, past a limit or unable to boot."""


class CutShort(BadImage):
    """A source that ends too early, and is sound as far as it goes."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"it is cut short: {cause}")


def check_contents(size: int) -> None:
    if size > MAX_CONTENTS:
        raise BadImage(f"it unpacks to more than the limit of {as_size(MAX_CONTENTS)}")


def check_unused(size: int) -> None:
    if size > MAX_UNUSED:
        raise BadImage(
            f"it goes on after its disk ends, for more than the limit of {as_size(MAX_UNUSED)}; "
            "if that is as it should be, decompress it first"
        )


def check_metadata(size: int) -> None:
    if size > MAX_METADATA:
        most = as_size(MAX_METADATA)
        raise BadImage(f"its names and attributes take more than the limit of {most}")
