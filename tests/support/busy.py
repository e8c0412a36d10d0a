"""A world with one of everything in its books, and the means to take it up again elsewhere."""

from types import SimpleNamespace
from unittest import mock

import msgspec
import txaio
from msgspec.structs import replace

from cobaltlike.config.imaging import ALL_NODES
from cobaltlike.config.mail import MailSettings
from cobaltlike.config.reservations import UserReservations
from cobaltlike.model.demand import ImageUse
from cobaltlike.providers import LeaseRequest
from cobaltlike.queue_manager.mail import smtp
from cobaltlike.system.state import Inspection
from support.fakes import FakeClock, finish
from support.world import ADMIN, DAEMONS, World

LOCATOR = "service-location"
ALL_DAEMONS = (*DAEMONS, LOCATOR)
PUBLIC_KEY = f"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{'A' * 43} laptop"
OWNER = "nobody"  # Tokens need an account that exists.
_LONG_S = 1100


class BusyWorld(World):
    """No daemon runs until `fill` or `resume`. Mail goes into `mailbox`, once that is a list."""

    def __init__(self, folder):
        txaio.config.loop = clock = FakeClock()
        settings = "providers: {far: {}}, hooks: {release: /bin/true}"
        super().__init__(folder, clock, nodes=0, daemons=(), settings=settings)
        bounds = UserReservations(max_nodes=ALL_NODES)
        scheduler = replace(self.settings.scheduler, user_reservations=bounds)
        self.settings = replace(self.settings, mail=MailSettings("127.0.0.1"), scheduler=scheduler)
        self.locator, self.mailbox = self.called_by(ADMIN, LOCATOR), None
        self._mailing = mock.patch.object(smtp.MailServer, "send", self._send)
        self._mailing.start()

    def close(self):
        super().close()
        self._mailing.stop()

    def add_nodes(self, names, **attributes):
        if names:
            super().add_nodes(names, **attributes)

    def fill(self):
        self.clock.advance(1_800_000_000)
        for daemon in ALL_DAEMONS:
            self.start(daemon)
        self.add_nodes([f"n{number}" for number in range(1, 8)], rack=1)
        far = {"name": "far", "provider": "far", "maxleased": 4}
        night = {"name": "night", "cron": "* 0-6 * * *", "policy": "size / 2", "users": "ann:bob"}
        queues = [{"name": "default"}, far, night | {"maxtime": 90, "priority": -1}]
        self.queue_manager.add_queues([queue | {"state": "running"} for queue in queues])
        self.scheduler.enable()
        self._add_jobs()
        self._add_reservations()
        self._add_projects()
        self._add_what_an_agent_leaves()
        self.locator.register("system", "https://127.0.0.1:8259")
        for label in ("valid", "revoked"):
            self.locator.add_token(OWNER, "30d", label)
        self.locator.revoke_tokens([{"label": "revoked"}])
        self.locator.set_expiries({OWNER: self.clock.seconds() + 365 * 86400})

    def outside(self):
        """What the rack and the allocator know, as JSON."""
        return {
            "time": self.clock.seconds(),
            "macs": self.rack.macs,
            "on": sorted(self.rack.on),
            "up": sorted(self.rack.up),
            "leases": {
                handle: msgspec.to_builtins(vars(lease))
                for handle, lease in self.allocator.leases.items()
            },
        }

    def resume(self, outside, reports):
        """Start on the databases that are in the folder. `reports` are the forker's."""
        self.clock.advance(outside["time"])
        self.rack.macs, self.rack.up = dict(outside["macs"]), set(outside["up"])
        self.rack.on = dict.fromkeys(outside["on"])
        for handle, lease in outside["leases"].items():
            wish = msgspec.convert(lease["wish"], LeaseRequest)
            self.allocator.leases[handle] = SimpleNamespace(**lease | {"wish": wish})
        self.allocator._numbers = iter(range(100, 10**6))
        for name, report in reports.items():
            self.forker.reports[name] = dict(report)
            self.forker._began[name] = self.clock.monotonic() - outside["time"] + report["started"]
            self.forker._tasks[name] = SimpleNamespace(argv=["sleep"])
        for daemon in ALL_DAEMONS:
            self.start(daemon)

    def _send(self, letter):
        if self.mailbox is None:
            raise ConnectionRefusedError
        self.mailbox.append(smtp.composed(letter, "cobaltlike@example.org"))

    def _add_jobs(self):
        def submit(name, state, *shape, **fields):
            jobid = self.submit(*shape, by=OWNER, jobname=name, **fields)
            self.reach(jobid, state)
            return jobid

        self.rack.faults["n1"] = "dead"
        submit("completed", "done", 1, 5, project="demo", submit_key="once", notify="ann")
        submit("was-leased", "done", 1, 5, queue="far")
        failed = submit("failed", "done", 1, 5, 3, envs={"SEED": "7"})
        submit("running", "running", 2, _LONG_S, envs={"GREETING": "grüß dich"})
        submit("also-running", "running", 1, _LONG_S, attrs={"on_node_loss": "fail"})
        submit("leased", "running", 2, _LONG_S, queue="far")
        self.system.nodes_down(["n7"], None, "a bad fan")
        self.called_by(OWNER, "system").add_public_keys([PUBLIC_KEY])
        submit("building", "starting", 1, 5, kernel="experimental", kerneloptions="quiet")
        submit("queued", "queued", 4, 5)
        held = submit("held", "user_hold", 1, 5, user_hold=True, script="IyEvYmluL3NoCg==")
        submit("dependent", "dep_hold", 1, 5, all_dependencies=str(held))
        submit("doomed", "dep_fail", 1, 5, all_dependencies=str(failed))
        submit("array", "queued", 3, 5, array="1-5:2%1")
        assert self.quarantined() == ["n1"]

    def _add_what_an_agent_leaves(self):
        db = self.lives["system"].component._parts.db
        found = Inspection(self.clock.seconds(), self.agents.hardware_of("n7"))
        finish(self.clock, db.write(lambda: db.inspections.put("n7", found)))
        uses = (ImageUse("debian@1", 2, self.clock.seconds()),)
        finish(self.clock, db.write(lambda: db.demand.put("default", uses)))
        used = self.lives["queue-manager"].component._db
        finish(self.clock, used.write(lambda: used.used_images._names.put(OWNER, ("debian",))))
        macs = self.lives["system"].component._parts._old_macs
        macs.reconciler.stop()
        finish(self.clock, db.write(lambda: macs._macs.put("02:00:00:00:ff:ff", "gone")))

    def _add_projects(self):
        self.queue_manager.add_project("p", {"leads": [OWNER], "groups": ["staff"], "share": 2})
        self.queue_manager.add_project("spare", {"ends": self.clock.seconds() + 86400})
        self.queue_manager.set_quotas(["*"], {"max_nodes": 99, "node_hours": 90000})

    def _add_reservations(self):
        window = {"start": self.clock.seconds() + 86400, "duration": 3600}
        weekly = {"name": "course", "cycle": 7 * 86400, "timezone": "Europe/Stockholm"}
        weekly |= {"nodecount": 2, "users": OWNER}
        repair = {"name": "repair", "maintenance": True, "partitions": "n7"}
        self.scheduler.add_reservations([weekly | window, repair | window])
        guest = {"name": "guest", "partitions": "n6", "users": OWNER}
        later = window | {"start": window["start"] + 7200}
        urgent = {"name": "urgent", "maintenance": True, "override": True, "partitions": "n6"}
        self.scheduler.add_reservations([guest | later, urgent | later])
        self.scheduler.release_reservations([{"name": "guest"}, {"name": "urgent"}])
        own = {"name": "own", "nodecount": 1, "start": window["start"] + 86400, "duration": 3600}
        self.called_by(OWNER, "scheduler").add_reservations([own])
