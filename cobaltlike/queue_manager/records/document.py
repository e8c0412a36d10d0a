"""A job's record, as one JSON document.

Two runs of one request differ only under `ids`, `times`, `nodes`, `networks` and `outcome`.
"""

from base64 import b64encode
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.rpc.dispatch import NOT_XML
from cobaltlike.faults import Code, Fault
from cobaltlike.model.roles import network_names, nodes_by_role
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.records.tables import NodeHardware, RunNode
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock, in_slices

FORMAT = 1

Document = dict[str, Any]


async def job_record(db: QueueManagerState, clock: Clock, jobid: int, caller: Caller) -> Document:
    """Of a job in the queue or in history, for its owner or an admin."""
    if (job := db.find(jobid)) is None:
        raise Fault(f"there is no job {jobid}", Code.JOB)
    caller.require_job(jobid, job.user)
    nodes = _run_nodes(db, job)
    role_of = {
        name: role
        for role, names in nodes_by_role(job.roles, [node.name for node in nodes]).items()
        for name in names
    }
    return {
        "format": FORMAT,
        "ids": _ids(job),
        "request": _request(job),
        "script": _script(db, job),
        "arguments": [] if job.is_interactive else list(job.args),
        "environment": _environment(db, job) if job.has_inputs_kept else None,
        "kernel_options": job.options,
        "image": {"name": job.image, "digest": job.digest},
        "roles": _roles(job),
        "nodes": await in_slices(
            clock, nodes, lambda some: [_node(db, one, role_of.get(one.name)) for one in some]
        ),
        "networks": [_network(name, nodes) for name in network_names(job.networks, job.roles)],
        "times": {
            "submitted": job.submitted,
            "not_before": job.begin,
            "placed": job.run and job.run.placed,
            "started": job.started,
            "ended": job.ending and job.ending.time,
        },
        "outcome": {
            "state": job.state.value,
            "outcome": job.outcome and job.outcome.value,
            "exit_status": job.exit_status,
            "reason": job.ending and job.ending.reason,
            "requeues": job.requeues,
            "preemptions": job.preemptions,
            "provider": job.provider,
        },
    }


def _ids(job: Job) -> Document:
    return {
        "job": job.id,
        "array": job.array,
        "reservation": job.run and job.run.resid,
        "after_success": list(job.after_success),
        "after_any": list(job.after_any),
        "after_failure": list(job.after_failure),
    }


def _request(job: Job) -> Document:
    """As it was asked, so `$jobid` is not filled in."""
    return {
        "user": job.user,
        "name": job.unfilled("name"),
        "project": job.project,
        "queue": job.queue,
        "mode": job.mode,
        "nodes": job.nodes,
        "processes": job.procs or job.nodes,
        "walltime_s": job.walltime_s,
        "preemptable": job.is_preemptable,
        "attrs": job.attrs,
        "where": job.where,
        "alike": list(job.alike),
        "networks": list(job.networks),
        "user_data": job.user_data,
        "array_index": job.array_index,
        "array_size": job.full_array_size or job.array_size,
        "folder": job.cwd or job.outputdir,
        "umask": f"{job.umask:03o}",
        "stdin": job.unfilled("inputfile"),
        "stdout": job.unfilled("outputpath"),
        "stderr": job.unfilled("errorpath"),
        "put": list(job.unfilled("put")),
        "get": list(job.unfilled("get")),
    }


def _environment(db: QueueManagerState, job: Job) -> dict[str, str]:
    env = ({"PATH": job.path} if job.path else {}) | db.records.unfilled_environment(job)
    return dict(sorted(env.items()))


def _script(db: QueueManagerState, job: Job) -> Document | None:
    """A program that was run by its path has neither a digest nor contents."""
    if job.is_interactive:
        return None
    script: Document = {"path": job.command, "sha256": job.script, "text": None}
    if (contents := db.scripts.get(job.script) if job.script else None) is None:
        return script
    with suppress(UnicodeDecodeError):
        if not NOT_XML.search(text := contents.decode()):
            return script | {"text": text}
    return script | {"base64": b64encode(contents).decode()}


def _roles(job: Job) -> list[Document]:
    return [
        {
            "name": role.name,
            "nodes": role.nodes,
            "where": role.where,
            "networks": list(role.networks),
            "image": {
                "name": role.image or job.image,
                "digest": role.digest if role.image else job.digest,
            },
        }
        for role in job.roles
    ]


def _run_nodes(db: QueueManagerState, job: Job) -> tuple[RunNode, ...]:
    """Of leased hosts, and of a run whose script has not started, only the names are known."""
    has_run_here = job.started is not None and not job.provider
    noted = db.records.run_nodes.get(job.id) if has_run_here else None
    return noted or tuple(map(RunNode, job.location))


def _node(db: QueueManagerState, node: RunNode, role: str | None) -> Document:
    hardware = db.records.hardware.get(node.hardware) if node.hardware else None
    facts = asdict(hardware) if hardware else dict.fromkeys(NodeHardware.__struct_fields__)
    return {"name": node.name, "role": role, **facts}


def _network(name: str, nodes: tuple[RunNode, ...]) -> Document:
    members = [(node, one) for node in nodes for one in node.attachments if one.network == name]
    return {
        "name": name,
        "vlan": members[0][1].vlan if members else None,
        "interfaces": [
            {"node": node.name, "mac": one.port.mac, "address": one.address}
            for node, one in members
        ],
    }
