"""Saves a node of a running job as a managed image."""

import os
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.client._remote.hosts import Host, hosts_in, is_on_head
from cobaltlike.client._remote.logins import require_root
from cobaltlike.client._remote.run_keys import KeyFolder
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.imaging.limits import BadImage
from cobaltlike.imaging.node_archive import Node
from cobaltlike.imaging.packing import Progress
from cobaltlike.imaging.scratch import scratch_folder
from cobaltlike.imaging.snapshot import snapshot
from cobaltlike.imaging.upload import PATIENCE_S, TIMEOUT_S, upload
from cobaltlike.parsing.text import quoted, suggestion

_AS_ROOT = ("-l", "root", "-oServerAliveInterval=15", "-oServerAliveCountMax=3")


def save_image(
    jobid: int,
    node: str,
    name: str,
    server: str | None = None,
    *,
    shared: bool = False,
    progress: Progress = lambda *_: None,
    warn: Callable[[str], None] = warnings.warn,
) -> str:
    """Returns NAME@VERSION. With `shared`, others may be able to use the name already."""
    system = Connection("system", server)
    facts = system.call("get_access", jobid)
    require_root(facts, node)
    _require_real_node(facts, jobid, node)
    _require_name(Connection("image-store", server), name, shared)
    keys = facts["run_keys"]
    is_head = is_on_head(facts, server or os.environ.get("COBALTLIKE_SERVER"))
    with closing(KeyFolder(keys, is_head)) as key_folder, scratch_folder() as scratch:
        host = next(host for host in hosts_in(facts, is_head, key_folder) if host.name == node)
        source = _as_root(host, partial(_require_run, system, jobid, facts["key"]))
        try:
            image = snapshot(source, keys["login_key"], keys["host_public"], scratch, progress)
        except BadImage as refusal:
            raise Fault(f"{node} was not saved: {refusal}") from None
        for warning in image.warnings:
            warn(f"{node}: {warning}")
        store = Connection("image-store", server, PATIENCE_S, TIMEOUT_S)
        _require_name(store, name, shared)  # It may have been shared meanwhile.
        return upload(store.call, name, image, progress).label


def _require_real_node(facts: dict[str, Any], jobid: int, node: str) -> None:
    logins = {name: login for name, _, login in facts["hosts"]}
    if node not in logins:
        raise Fault(f"job {jobid} has no node {quoted(node)}{suggestion(node, logins)}")
    if "run_keys" not in facts:
        raise Fault(
            f"job {jobid} does not run a managed image; "
            "a node with an entry image cannot be saved, and neither can a leased host"
        )
    if logins[node] is None:
        raise Fault(
            f"{node} is simulated on the head node, and has no system of its own to save; "
            "the nodes of 'lab up --vm' have"
        )


def _require_name(store: Connection, name: str, shared: bool) -> None:
    sharing = store.call("check_image_name", name)
    groups = [f"group {group}" for group in sharing["groups"]]
    groups += [f"project {project}" for project in sharing["projects"]]
    whom = ", ".join(["all"] if sharing["all"] else [*sharing["users"], *groups])
    if whom and not shared:
        raise Fault(
            f"{name} is shared with {whom}, who could then read every file of the node; "
            "choose another name, or allow it with --shared (shared=True in Python)"
        )


def _as_root(host: Host, check: Callable[[], None]) -> Node:
    assert host.ssh is not None, "this host itself must never be archived"
    shell = host._replace(ssh=(*host.ssh, *_AS_ROOT)).shell()
    return Node(shell, sorted({"/tmp", "/var/tmp", host.scratch.rstrip("/")}), check)


def _require_run(system: Connection, jobid: int, key: str) -> None:
    """The node goes on sending while the system daemon is away, so that is no reason to stop."""
    try:
        with suppress(Unavailable):
            if system.call("get_access", jobid)["key"] != key:
                raise _ended(jobid)
    except Fault as fault:
        raise _ended(jobid) if fault.code == Code.JOB else fault from None


def _ended(jobid: int) -> Fault:
    return Fault(f"job {jobid} ended before its node was saved", Code.JOB)
