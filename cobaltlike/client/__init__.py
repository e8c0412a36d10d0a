"""Jobs and allocations from Python. The calls block; docs/python.rst is the guide.

    with Cluster().allocate(nodes=4, walltime="1h") as nodes:
        print(nodes.run("uname -r"))

Each name is imported when it is first used, since every command passes through here.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cobaltlike.client._allocation import Allocation, Chip
    from cobaltlike.client._cluster import Cluster
    from cobaltlike.client._jobs import Job, JobStatus
    from cobaltlike.client._keepalive import AllocationLost
    from cobaltlike.client._needs import Role
    from cobaltlike.client._remote.remote_dir import Result
    from cobaltlike.client._remote.services import Service
    from cobaltlike.client._reservations import FreeTime, Reservation
    from cobaltlike.client._role_nodes import RoleNodes
    from cobaltlike.faults import Fault, Unavailable

__all__ = [
    "Allocation",
    "AllocationLost",
    "Chip",
    "Cluster",
    "Fault",
    "FreeTime",
    "Job",
    "JobStatus",
    "Reservation",
    "Result",
    "Role",
    "RoleNodes",
    "Service",
    "Unavailable",
]

_MODULES = {
    "client._allocation": ("Allocation", "Chip"),
    "client._cluster": ("Cluster",),
    "client._keepalive": ("AllocationLost",),
    "client._remote.remote_dir": ("Result",),
    "client._remote.services": ("Service",),
    "client._jobs": ("Job", "JobStatus"),
    "client._needs": ("Role",),
    "client._reservations": ("FreeTime", "Reservation"),
    "client._role_nodes": ("RoleNodes",),
    "faults": ("Fault", "Unavailable"),
}

if not TYPE_CHECKING:  # Or a checker would take any misspelt name for one of ours.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"cobaltlike.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
