"""A world with two queues on the rack and one that leases, for the tests of quotas."""

from support.world import World

ANN, BOB, CAT = "daemon", "nobody", "bin"  # A user's own quota needs an account that exists.
HOUR = 3600

_RESERVING = "user_reservations: {max_nodes: 8, max_per_user: 3, max_unused: 0}"


class QuotaSite(World):
    def __init__(self, folder, clock, nodes=8):
        system = "providers: {far: {}}, min_walltime: 1m"
        super().__init__(folder, clock, nodes=nodes, settings=system, scheduler=_RESERVING)
        far = {"name": "far", "provider": "far", "maxleased": 100}
        self.queue_manager.add_queues([q | {"state": "running"} for q in ({"name": "other"}, far)])
        self.system.set_queue_assignments("default:other", list(self.rack.macs))

    @property
    def now(self):
        return self.clock.seconds()

    def set_quota(self, user=ANN, **limits):
        return self.queue_manager.set_quotas([user], limits)[0]

    def add_project(self, name, *members, **limits):
        self.queue_manager.add_project(name, {"members": list(members), **limits})

    def used(self, what, name=ANN):
        rows = self.queue_manager.get_quotas("*") + self.queue_manager.get_quotas(ANN)
        return next(row[what]["used"] for row in rows if row["name"] == name)

    def qsub(self, nodes=1, minutes=30, by=ANN, seconds=None, **fields):
        """A job that runs until its walltime is over, unless `seconds` are given."""
        return self.submit(nodes, seconds or 10**6, by=by, walltime=minutes, **fields)

    def alter(self, jobid, by=ANN, **updates):
        return self.called_by(by).set_jobs([{"jobid": jobid}], updates)

    def extend(self, jobid, minutes, by=ANN):
        return self.called_by(by, "scheduler").extend_job(jobid, minutes)

    def reserve(self, name, nodes, in_s, for_s, by=ANN, **fields):
        spec = {"name": name, "nodecount": nodes, "start": self.now + in_s, "duration": for_s}
        return self.called_by(by, "scheduler").add_reservations([spec | fields])

    def change_reservation(self, name, by=ANN, **updates):
        return self.called_by(by, "scheduler").set_reservations([{"name": name}], updates)

    def release(self, name, by=ANN):
        return self.called_by(by, "scheduler").del_reservations([{"name": name}])

    def active(self):
        self.wait(1)
        jobs = self.queue_manager.get_jobs([{"jobid": "*", "is_active": True}])
        return [job["jobid"] for job in jobs]

    def why(self, jobid):
        return self.scheduler.explain_job(jobid)["reason"]

    def placed(self, jobid, within_s=5000):
        """When it first got nodes, which this waits for."""
        self.until(lambda: self.job(jobid)["state"] != "queued", within_s)
        return next(e["time"] for e in self.job(jobid)["events"] if e["state"] == "starting")
