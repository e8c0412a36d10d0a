"""Adding, changing and removing projects. Each function is a transaction."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.projects import Project
from cobaltlike.model.quotas import Holder
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.parsing.text import quoted, shortened, suggestion
from cobaltlike.queue_manager.quotas.changes import QUOTA_KEYS, drop_quota, set_quota
from cobaltlike.queue_manager.state import QueueManagerState

MAX_PROJECTS = 1000
#: Users and groups together, in one project.
MAX_MEMBERS = 1000
MAX_SHARE = 1_000_000

_LEAST_SHARE = 0.001
_YEAR_3000 = 32_503_680_000


def _share(value: Any) -> float:
    if not _LEAST_SHARE <= (share := fields.number(value)) <= MAX_SHARE:
        raise ValueError(
            f"{quoted(value)} is not from {_LEAST_SHARE} to the limit of {MAX_SHARE:,}"
        )
    return share


def _end(value: Any) -> float:
    if not 0 < (time := fields.number(value)) < _YEAR_3000:
        raise ValueError(f"{quoted(value)} is not a time in seconds since 1970")
    return time


_FOR_LEADS: fields.Readers = {
    key: (key, fields.colon_set(fields.account))
    for kind in ("members", "groups")
    for key in (kind, f"add_{kind}", f"remove_{kind}")
}
_READERS: fields.Readers = _FOR_LEADS | {
    "leads": ("leads", fields.colon_set(fields.account)),
    "share": ("share", _share),
    "ends": ("ends", fields.optional(_end)),
}


def read_changes(spec: Spec) -> dict[str, Any]:
    """All but the quota, which is read when it is set."""
    known = [*_READERS, *QUOTA_KEYS]
    for key, value in spec.items():
        if key not in known:
            raise Fault(f"a project's {quoted(key)} cannot be set{suggestion(key, known)}")
        if value == ANY:
            raise Fault(f"{key}: {ANY!r} has no meaning here")
    changes = fields.read(spec, _READERS, Code.GENERAL)
    for key, value in changes.items():
        if isinstance(value, tuple) and len(value) > MAX_MEMBERS:
            raise Fault(f"{key}: these are over the limit of {MAX_MEMBERS:,} users and groups")
    return changes


def named(db: QueueManagerState, name: str) -> Project:
    if name not in db.projects:
        raise Fault(f"there is no project {quoted(name)}{suggestion(name, db.projects)}")
    return db.projects[name]


def require_may_change(project: Project, spec: Spec, caller: Caller, now: float) -> None:
    if caller.is_admin:
        return
    if caller.name not in project.leads:
        who = f"admins and the leads of project {project.name}"
        raise Fault(f"permission denied: only {who} may change it, and you are {caller.name}")
    if project.has_ended(now):  # A user with no other project could no longer submit.
        raise Fault(f"permission denied: project {project.name} has ended, so ask an admin")
    if others := spec.keys() - _FOR_LEADS.keys():
        raise Fault(f"permission denied: only admins may set a project's {quoted(min(others))}")


def add(db: QueueManagerState, name: str, spec: Spec, defaults: Mapping[str, str]) -> None:
    fields.read({"name": name}, {"name": ("name", fields.name)}, Code.GENERAL, ["name"])
    if name in db.projects:
        raise Fault(f"project {name} already exists")
    if len(db.projects) >= MAX_PROJECTS:
        raise Fault(f"the site has the limit of {MAX_PROJECTS:,} projects; remove one")
    number = db.counters.put("project", db.counters.get("project", 0) + 1)
    change(db, Project(name, id=number), spec, defaults)


def change(db: QueueManagerState, old: Project, spec: Spec, defaults: Mapping[str, str]) -> None:
    """`defaults` has the project that each of its new members is to charge by default."""
    new = db.projects.put(old.name, _changed(old, read_changes(spec)))
    set_quota(db, Holder("project", new.name), spec)
    _forget_defaults(db, new.name, set(old.members) - set(new.members))
    for user in defaults.keys() & new.members:
        if defaults[user] in db.projects:
            db.default_projects.put(user, defaults[user])


def remove(db: QueueManagerState, name: str) -> None:
    db.projects.delete(name)
    drop_quota(db, Holder("project", name))
    _forget_defaults(db, name, list(db.default_projects))


def _changed(old: Project, changes: dict[str, Any]) -> Project:
    def accounts(kind: str) -> set[str]:
        names = {*changes.get(kind, getattr(old, kind)), *changes.get(f"add_{kind}", ())}
        removed = changes.get(f"remove_{kind}", ())
        if stranger := min(set(removed) - names, default=None):
            name = shortened(stranger, 80)
            problem = f"{name} is not among the {kind} that project {old.name} names"
            is_in_doubt = kind == "members" and old.groups
            raise Fault(problem + ("; a group's users leave with it" if is_in_doubt else ""))
        return names.difference(removed)

    leads = set(changes.get("leads", old.leads))
    if lead := min(leads.intersection(changes.get("remove_members", ())), default=None):
        raise Fault(f"{lead} leads project {old.name}; an admin must change its leads first")
    members, groups = accounts("members") | leads, accounts("groups")
    if len(members) + len(groups) > MAX_MEMBERS:
        raise Fault(f"that would be over the limit of {MAX_MEMBERS:,} users and groups")
    lists = {"members": members, "groups": groups, "leads": leads}
    terms = {key: changes[key] for key in ("share", "ends") if key in changes}
    return replace(old, **{key: tuple(sorted(names)) for key, names in lists.items()}, **terms)


def _forget_defaults(db: QueueManagerState, name: str, users: Collection[str]) -> None:
    for user in users:
        if db.default_projects.get(user) == name:
            db.default_projects.delete(user)
