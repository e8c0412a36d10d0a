"""What a plan means for the nodes that are free now."""

from cobaltlike.planner.backfill import Plan
from cobaltlike.planner.machine import Machine


def protected_starts(plan: Plan, machine: Machine) -> dict[str, float]:
    """For each free node that a waiting job is promised, when the first such job starts."""
    latest_first = sorted(plan.promises.values(), reverse=True)
    return {
        name: span.start
        for span in latest_first
        for name in machine.names(span.nodes & machine.free)
    }
