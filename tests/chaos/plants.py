"""Bugs to put into the daemons and the agent, for the checker to find."""

from pkgutil import resolve_name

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
