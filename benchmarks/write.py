"""The agent's write of a Debian image, beside bmaptool's, to a loop device.

The image is what `cobaltlike images build` makes, or the root tarball that COBALTLIKE_DEBIAN_ROOT
names. It is put in an ext4 file system, since bmaptool cannot write a tarball. The agent fetches it
from the image store over TLS, and bmaptool reads it from a local file that zstd has packed.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.agent_process import bytes_written
from benchmarks.agent_site import AgentSite
from benchmarks.figures import Row, cpu_s, seconds
from benchmarks.links import Host
from cobaltlike.imaging import debian
from cobaltlike.imaging.convert import convert
from cobaltlike.imaging.packing import ImageFile

_ROOT_VARIABLE = "COBALTLIKE_DEBIAN_ROOT"
_RUNS = 3
_MIB = 1 << 20


class _Write(NamedTuple):
    seconds: float
    cpu_s: float
    written_mb: float


def build_debian() -> None:
    """It needs the network. The tarball goes with the benchmark's virtual environment."""
    if _ROOT_VARIABLE not in os.environ:
        os.environ[_ROOT_VARIABLE] = str(debian.build(Path(tempfile.mkdtemp(dir=sys.prefix))))


def write() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        raw = _file_system(folder)
        bmap, packed = folder / "bmap", folder / "raw.zst"
        _run("bmaptool", "create", "--output", bmap, raw)
        _run("zstd", raw, "-o", packed)
        image = convert(str(raw), folder)
        raw.unlink()
        runs = [
            (_by_agent(image, folder / f"lab{run}"), _by_bmaptool(bmap, packed, image.needs))
            for run in range(_RUNS)
        ]
        ours, its = (
            _Write(*map(median, zip(*each, strict=True))) for each in zip(*runs, strict=True)
        )
        yield Row("Writing Debian, against bmaptool", "s", ours.seconds, its.seconds, at_most=1.25)
        yield Row("Its processor time, with the store's", "s", ours.cpu_s, its.cpu_s)
        yield Row("Its bytes written", "MB", ours.written_mb, its.written_mb, at_most=1.25)
        its_mb = (packed.stat().st_size + bmap.stat().st_size) / 1e6
        yield Row("Its bytes fetched", "MB", image.size / 1e6, its_mb, at_most=1.25)


def _file_system(folder: Path) -> Path:
    tarball = Path(os.environ[_ROOT_VARIABLE])
    raw = folder / "raw"
    with tempfile.TemporaryDirectory(dir=folder) as root:
        _run("tar", "--extract", "--numeric-owner", "--file", tarball, "--directory", root)
        size = f"{2 * tarball.stat().st_size // _MIB}M"
        _run("mke2fs", "-t", "ext4", "-L", "root", "-d", root, raw, size)
    return raw


def _by_agent(image: ImageFile, folder: Path) -> _Write:
    """The node is erased first, as between users, and that is not counted."""
    with ExitStack() as exits:
        loop = exits.enter_context(_loop_device(folder.with_suffix(".disk"), image.needs))
        site = AgentSite(folder, "127.0.0.1", [Host("127.0.0.1", "", ())], "discard", exits)
        site.add_image(image)
        os.sync()
        with site.deploy([loop]) as (agent,):
            store_s = cpu_s(site.pid("image-store"))
            began, ended = agent.next_mark(), agent.next_mark()
            used_s = ended.cpu_s - began.cpu_s + cpu_s(site.pid("image-store")) - store_s
        return _Write(ended.time - began.time, used_s, (ended.written - began.written) / 1e6)


def _by_bmaptool(bmap: Path, packed: Path, size: int) -> _Write:
    with _loop_device(bmap.with_suffix(".disk"), size) as loop:
        os.sync()
        written, used_s = bytes_written(loop), _children_s()
        took_s = seconds(lambda: _run("bmaptool", "copy", "--bmap", bmap, packed, loop))
        return _Write(took_s, _children_s() - used_s, (bytes_written(loop) - written) / 1e6)


@contextmanager
def _loop_device(file: Path, size: int) -> Iterator[Path]:
    with file.open("xb") as empty:
        empty.truncate(size)
    loop = Path(_run("losetup", "--find", "--show", file).strip())
    try:
        yield loop
    finally:
        _run("losetup", "--detach", loop)
        file.unlink()


def _children_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _run(*argv: str | Path) -> str:
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{argv[0]}: {done.stderr}")
    return done.stdout
