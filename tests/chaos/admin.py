"""What the admin does: sets up projects, quotas and a second queue, and grants node hours."""

import time

from chaos.evidence import Limit, Site
from chaos.users import USERS

#: The members of each. The jobs of `metered` wait for the admin to grant more node hours.
PROJECTS = {"optics": ["ann", "bob"], "radio": ["bob", "cat"], "metered": ["ann", "cat"]}
METERED = "metered"
WHERES = ("side == left", "side == right")

_USER_QUOTA = {"max_nodes": 9, "max_jobs": 16, "max_preemptable_nodes": 4}
_PROJECT_QUOTAS = {"optics": {"max_nodes": 10}, "radio": {"max_jobs": 20}, METERED: {}}
_GRANT_HOURS = 5 / 3600
#: The queue `narrow` has these few of the default queue's nodes, so its jobs compete.
_NARROW = 6


class Admin:
    """Keeps a record of all that it has set."""

    def __init__(self, testbed, calls):
        self._calls = calls
        self._hours = 0
        plain = [node for node, pool in testbed.pools.items() if pool != "ssh"]
        middle = len(plain) // 2
        self.site = Site(
            uids=USERS,
            queues={
                "default": plain,
                "narrow": plain[middle - _NARROW // 2 : middle + _NARROW // 2],
                "ssh": [node for node in testbed.pools if node not in plain],
            },
            wheres={where: list(testbed.pools)[side::2] for side, where in enumerate(WHERES)},
            ports={s.name: [f"{s.switch}:{port}" for port in s.ports] for s in testbed.slots},
        )

    def start(self):
        self._manage("add_queues", [{"name": "narrow", "state": "running"}])
        narrow = self.site.queues["narrow"]
        self._calls.call(None, "system", "set_queue_assignments", "default:narrow", narrow)
        for where, nodes in self.site.wheres.items():
            key, _, value = where.split()
            specs = [{"name": node} for node in nodes]
            self._calls.call(None, "system", "set_attributes", specs, {"attributes": {key: value}})
        self._manage("set_quotas", ["*"], _USER_QUOTA)
        for name, members in PROJECTS.items():
            spec = {"members": members, "period": 366 * 86400, **_PROJECT_QUOTAS[name]}
            self._manage("add_project", name, spec)
        for holder, quota in (dict.fromkeys(USERS, _USER_QUOTA) | _PROJECT_QUOTAS).items():
            self.site.limits += [Limit(holder, name, most) for name, most in quota.items()]
        self._set_hours(_GRANT_HOURS)

    def grant(self):
        """A little more than ended jobs have used, so that the quota always binds."""
        rows = self._manage("get_quotas", PROJECTS[METERED][0])
        (hours,) = (row["node_hours"] for row in rows if row["name"] == METERED)
        self._set_hours(hours["used"] - hours["held"] + _GRANT_HOURS)

    def _set_hours(self, hours):
        if hours > self._hours:
            self._hours = hours
            self.site.limits.append(Limit(METERED, "node_hours", hours, time.time()))
            self._manage("set_project", METERED, {"node_hours": hours})

    def _manage(self, method, *arguments):
        return self._calls.call(None, "queue-manager", method, *arguments)
