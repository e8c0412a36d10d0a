"""Draws jobs, and changes to them, at random."""

import os
from dataclasses import dataclass

from chaos.admin import METERED, PROJECTS, WHERES
from chaos.evidence import Submission

#: How likely each trait of a job is, and each thing that its owner does to it.
SHARES = {
    "ssh": 0.05,
    "far": 0.06,
    "narrow": 0.1,
    "reserved": 0.8,
    "managed": 0.4,
    "roles": 0.12,
    "networks": 0.12,
    "where": 0.15,
    "preemptable": 0.12,
    "dependency": 0.08,
    "long": 0.03,
    "array": 0.04,
    "metered": 0.07,
    "overrun": 0.015,
    "extend": 0.07,
    "alter": 0.25,
    "move": 0.12,
    "hold": 0.1,
    "held": 0.12,
    "delete": 0.07,
}
#: A job's shape is the part of its spec that says which nodes it gets, and what they run.
_NO_SHAPE = {"roles": [], "networks": [], "where": "", "kernel": "default"}
_ENTRY_IMAGES = ("default", "default", "default", "experimental")
_FAVOURED = 0.8
_FOR_EVER = 10**6


@dataclass
class Plans:
    """The traits in `favoured` are far more likely than usual."""

    folder: os.PathLike
    images: object
    favoured: tuple = ()

    def has(self, trait, dice):
        return dice.random() < (_FAVOURED if trait in self.favoured else SHARES[trait])

    def job(self, key, user, dice, reservation, parents):
        """Its record and its spec. `reservation` is the spec of one that the user may use."""
        one = Submission(key, user=user, status=dice.choice([0, 0, 0, 0, 3]))
        projects = [name for name, members in PROJECTS.items() if user in members]
        queue = next((name for name in ("ssh", "far", "narrow") if self.has(name, dice)), "default")
        spec = {
            "queue": queue,
            "project": dice.choice([name for name in projects if name != METERED] or [None]),
            "walltime": 5,
            "envs": {"TAG": "0"},
            "preemptable": self.has("preemptable", dice),
        }
        beats = dice.choices([0, 3, 15, 150], [50, 30, 18, 2])[0]
        beats = 60 if self.has("long", dice) else beats
        if reservation and self.has("reserved", dice):
            spec |= {"queue": f"R.{reservation['name']}", "project": reservation["project"]}
        if spec["preemptable"]:
            beats = dice.choice([3, 50, 120])
            spec["attrs"] = {"on_preempt": "end"} if dice.random() < 0.15 else {}
            if spec["queue"] == "default" and dice.random() < 0.6:
                spec["queue"] = "narrow"
        spec |= self.shape(user, spec["queue"], dice)
        if METERED in projects and spec["queue"] == "default" and self.has("metered", dice):
            spec |= {"project": METERED, "preemptable": False, **_NO_SHAPE, "nodes": 1}
            one.overruns = True
        if one.overruns or self.has("overrun", dice):
            one.overruns, spec["walltime"], beats = True, 2 / 60, _FOR_EVER
        elif self.has("extend", dice):
            one.needs_extension, spec["walltime"], beats = True, 5 / 60, 60
        if parents and self.has("dependency", dice):
            kind = dice.choice(["all_dependencies"] * 2 + ["after_any"] * 2 + ["after_failure"])
            spec[kind] = [dice.choice(parents).jobid]
        spec |= {"jobname": key, "user_hold": self.has("held", dice)}
        if not one.overruns and self.has("array", dice):
            one.array, one.array_limit = key, dice.choice([1, 2])
            spec["array"] = f"0-3%{one.array_limit}"
            spec["jobname"] += ".$COBALT_ARRAY_INDEX"
        one.request = self.pinned(spec)
        return one, spec | {
            "submit_key": key,
            "command": f"{self.folder}/job.sh",
            "args": list(map(str, [self.folder, key, beats, one.status])),
            "outputdir": "/",
            **dict.fromkeys(["outputpath", "errorpath", "cobalt_log_file"], os.devnull),
        }

    def shape(self, user, queue, dice):
        is_roomy = queue == "default"
        shape = _NO_SHAPE | {"nodes": dice.choice([1, 1, 1, 2, 2, 4] if is_roomy else [1, 1, 2])}
        if queue == "far":
            return shape
        shape["kernel"] = self._image(user, dice, shape["nodes"])
        shape["networks"] = ["lan"] * self.has("networks", dice)
        if is_roomy and self.has("where", dice):
            shape["where"] = dice.choice(WHERES)
        if self.has("roles", dice):
            server = {"name": "server", "nodes": 1, "kernel": dice.choice(_ENTRY_IMAGES)}
            if shape["kernel"] not in _ENTRY_IMAGES:  # The two kinds do not mix.
                server["kernel"] = self.images.choose(user, dice)
            server["networks"] = ["back"] * (dice.random() < 0.3)
            client = {"name": "client", "nodes": dice.choice([1, 2] if is_roomy else [1])}
            if is_roomy and not shape["where"]:
                client["where"] = dice.choice(WHERES)
            shape |= {"roles": [server, client], "nodes": 1 + client["nodes"]}
        return shape

    def alteration(self, one, dice):
        request = one.request_at()
        if request["project"] == METERED:
            return {}
        choices = [{}, {"preemptable": not request["preemptable"]}]
        choices += [self.shape(one.user, request["queue"], dice)] * 3
        choices += [{"walltime": dice.choice([4, 6])}] * (request["walltime"] > 1)
        return dice.choice(choices)

    def move(self, one, dice):
        """It takes a shape that the new queue has nodes for."""
        request = one.request_at()
        others = [name for name in ("default", "narrow", "ssh", "far") if name != request["queue"]]
        queue = dice.choice(others)
        is_metered = request["project"] == METERED
        return {"queue": queue} | ({} if is_metered else self.shape(one.user, queue, dice))

    def pinned(self, fields):
        """With the versions that its images' names stand for now."""
        fields = dict(fields)
        if "kernel" in fields:
            fields["kernel"] = self.images.pinned(fields["kernel"])
        if "roles" in fields:
            fields["roles"] = list(map(self.pinned, fields["roles"]))
        return fields

    def _image(self, user, dice, nodes=1):
        if self.has("managed", dice):
            return self.images.choose(user, dice, nodes)
        return dice.choice(_ENTRY_IMAGES)
