"""From the jobs and arrays that a user names to the jobs themselves."""

from typing import Any

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.model.arrays import JobName, first_id


def spec_of(name: JobName) -> dict[str, Any]:
    return {"jobid": name} if isinstance(name, int) else {"jobid": "*", "array_id": first_id(name)}


def subject(name: JobName) -> str:
    return f"job {name}" if isinstance(name, int) else f"array {name}"


def ids_of(names: list[JobName]) -> list[int]:
    """Whether they have ended or not. Raises if a name is unknown."""
    manager = Connection("queue-manager")
    jobids = list[int]()
    wanted = {"array_id": "*", "array_size": "*"}
    firsts = [name if isinstance(name, int) else first_id(name) for name in names]
    specs = [{"jobid": first, **wanted} for first in firsts]
    known = {job["jobid"]: job for job in manager.call("get_history", specs)}
    for name, first in zip(names, firsts, strict=True):
        job = known.get(first)
        if job and isinstance(name, int):
            jobids.append(name)
        elif job and job["array_id"] == first:
            jobids += range(first, first + job["array_size"])
        elif rest := manager.call("get_jobs", [spec_of(name)]):  # History has let the first go.
            jobids += (job["jobid"] for job in rest)
        else:
            raise Fault(f"there is no {subject(name)}")
    return list(dict.fromkeys(jobids))
