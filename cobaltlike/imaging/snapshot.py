"""Turns a running node into an image file."""

from pathlib import Path

from cobaltlike.imaging import node_archive
from cobaltlike.imaging.node_archive import Node
from cobaltlike.imaging.node_mounts import Layout
from cobaltlike.imaging.packing import ImageFile, Progress, pack_root
from cobaltlike.imaging.root_folder import RootFolder
from cobaltlike.imaging.run_traces import RunTraces
from cobaltlike.imaging.tarballs import Tarballs
from cobaltlike.parsing.text import printable, quoted

_PATHS_SHOWN = 20


def snapshot(
    node: Node, login_key: str, host_public: str, scratch: Path, progress: Progress
) -> ImageFile:
    """The keys are those of the node's run. The warnings say what was left out."""
    progress("connecting", 0, 0)
    layout = node_archive.survey(node)
    received = scratch / "received"
    has_attributes = node_archive.fetch(node, layout, received, progress)
    progress("checking", 0, 0)
    root = RootFolder()
    with Tarballs() as tarballs:
        root.add_tarball(tarballs.read_joined(received))
        traces = RunTraces(root, login_key, host_public)
        traces.remove(node.scratch_folders, layout.merged)
        copies = traces.remove_key_copies(progress)
        image = pack_root(root, scratch, progress)
    return image._replace(warnings=[*_warnings(layout, copies, has_attributes), *image.warnings])


def _warnings(layout: Layout, copies: list[str], has_attributes: bool) -> list[str]:
    warnings = [
        *_left_out(copies, "holding a private key of this run"),
        *_left_out(layout.elsewhere, "being on another disk or on the network"),
    ]
    if not has_attributes:
        warnings.append("its tar is not GNU tar, so file capabilities and ACLs are not saved")
    if not layout.root_kind.startswith("ext"):
        kind = quoted(layout.root_kind)
        warnings.append(f"its root is {kind} but the image's is ext4, which its initrd must mount")
    return warnings


def _left_out(paths: list[str], reason: str) -> list[str]:
    lines = [f"{printable(path)} is left out for {reason}" for path in paths[:_PATHS_SHOWN]]
    if len(paths) > _PATHS_SHOWN:
        lines.append(f"{len(paths) - _PATHS_SHOWN:,} more are left out for {reason}")
    return lines
