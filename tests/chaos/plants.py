"""Bugs to put into the daemons and the agent, for the checker to find."""

import dataclasses
from pkgutil import resolve_name

from msgspec.structs import replace

from cobaltlike.drivers.switch import ISOLATED

#: By name, the function that plants each.
BUGS = {}
#: By name, the traits of jobs that bring each to light. The workload makes these more likely.
FAVOURED = {}


def _bug(target, *favoured):
    """The function takes the place of `target`, which it gets as its first argument."""

    def register(faulty):
        def plant():
            place, _, attribute = f"cobaltlike.{target}".rpartition(".")
            owner = resolve_name(place)
            sound = getattr(owner, attribute)
            setattr(owner, attribute, lambda *args, **named: faulty(sound, *args, **named))

        name = faulty.__name__.strip("_").replace("_", "-")
        BUGS[name] = plant
        FAVOURED[name] = favoured

    return register


@_bug("queue_manager.submission.submissions.Submissions._earlier")
def _forget_submit_keys(sound, *arguments):
    return None


@_bug("system.execution.reconciler.GroupReconciler._launch")
async def _cut_power_at_launch(sound, runs, group):
    for name in group.nodes:
        await runs.sources.rack.drivers.power.set(runs.db.nodes[name], on=False)
    await sound(runs, group)


# Leaks


@_bug("agent.storage.erase._erase_device")
def _erase_nothing(sound, *arguments):
    return "discard"


@_bug("system.deploy.step_choice.is_erased_between_users", "managed")
def _skip_erases(sound, node, pool):
    return False


@_bug("system.access.key_generation._new_pair", "managed")
def _reuse_keys(sound, made=[]):  # noqa: B006
    made += [sound()] * (not made)
    return made[0]


@_bug("system.agents.tasks.access_for", "managed")
def _keep_last_login_key(sound, db, node, last={}):  # noqa: B006
    access = sound(db, node)
    old, last[node.name] = last.get(node.name, ()), access.authorized_keys
    return dataclasses.replace(access, authorized_keys=access.authorized_keys + old)


@_bug("console.access.Access._readable")
async def _show_every_console_part(sound, access, node, *arguments):
    await sound(access, node, *arguments)
    return access.parts.db.parts_of(node)


@_bug("console.node_console.is_handed_over")
def _hand_over_consoles_early(sound, node):
    return True


@_bug("console.parts.Parts.owner_named")
async def _take_all_for_one_console_user(sound, parts, name):
    return await sound(parts, "ann")


@_bug("system.networks.attachments.Attachments._free_vlans", "networks")
def _share_vlans(sound, attachments, count):
    return sorted(attachments.settings.vlans)[:count]


@_bug("system.networks.reconciler._wanted", "networks")
def _leave_ports_in_vlans(sound, node, port, last={}):  # noqa: B006
    if (wanted := sound(node, port)) is not ISOLATED:
        last[port] = wanted
    return last.get(port, ISOLATED)


# Requests


@_bug("system.images.managed.ManagedImages.describe", "managed", "held")
async def _write_the_latest_version(sound, managed, label):
    name = label.partition("@")[0]
    return [image for image in await managed.all() if image.name == name][-1]


@_bug("queue_manager.jobs.updates.JobUpdates._apply", "alter", "held")
def _lose_altered_sizes(sound, updates, job, changes, user):
    shape = ("nodes", "roles", "where", "env")
    return sound(updates, job, {k: v for k, v in changes.items() if k not in shape}, user)


@_bug("queue_manager.jobs.updates.JobUpdates._apply", "move", "held")
def _lose_moves(sound, updates, job, changes, user):
    return sound(updates, job, {k: v for k, v in changes.items() if k != "queue"}, user)


@_bug("queue_manager.jobs.dependencies._state", "held")
def _ignore_holds(sound, job, failure):
    return sound(replace(job, user_hold=False), failure)


@_bug("queue_manager.jobs.dependencies._state", "dependency")
def _ignore_dependencies(sound, job, failure):
    return sound(replace(job, unmet=()), None)


@_bug("scheduler.limits.Limits._needs", "array")
def _ignore_array_limits(sound, limits, job, *arguments):
    return sound(limits, replace(job, array_limit=None), *arguments)


@_bug("system.execution.reconciler.GroupReconciler.extend", "extend")
async def _lose_extensions(sound, *arguments):
    pass


# Trouble


@_bug("queue_manager.execution.requeue.cause_to_requeue")
def _never_requeue(sound, job, group):
    return sound(job, group) if job.run and job.run.eviction else None


@_bug("system.healing.quarantine.Quarantines.await_test")
async def _never_retest(sound, quarantines, node):
    return None


# Quotas


def _lift(name):
    def lifted(sound, quota, holder, limit):
        return None if limit == name else sound(quota, holder, limit)

    lifted.__name__ = f"ignore_{name}"
    return lifted


_bug("accounting.quotas.limit_of", "long")(_lift("max_nodes"))
_bug("accounting.quotas.limit_of", "preemptable", "array")(_lift("max_preemptable_nodes"))
_bug("accounting.quotas.limit_of", "metered")(_lift("node_hours"))
_bug("queue_manager.quotas.checks.limit_of", "array", "held")(_lift("max_jobs"))
