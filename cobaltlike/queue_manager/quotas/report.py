"""What a user or a project has used of its quota, and what is left."""

import math
from typing import Any

from cobaltlike.accounting.quotas import HOURS, QuotaUse
from cobaltlike.model.quotas import Charge, Charges, Holder, QuotaLimit, quota_of
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.queue_manager.state import QueueManagerState


def quota_report(
    db: QueueManagerState, use: QuotaUse, history: UsageHistory, holder: Holder
) -> dict[str, Any]:
    now = use.now
    quota = quota_of(db.quotas, holder)
    charges = db.charges.get(holder.key, Charges())

    def held(name: str) -> float:
        return use.tally(QuotaLimit(holder, name, math.inf, quota.period_s)).at(now)

    def recent(some: tuple[Charge, ...]) -> list[Charge]:
        return [charge for charge in some if charge.time + quota.period_s > now]

    def jobs(preemptable: bool) -> dict[str, Any]:
        return _against(db.jobs_held_by.count((*holder, preemptable)), quota.max_jobs)

    ended = recent(charges.ordinary)
    ended_hours = sum(charge.hours for charge in ended)
    first = min(ended, key=lambda charge: charge.time, default=None)
    apart_hours = sum(charge.hours for charge in recent(charges.preemptable))
    return {
        "kind": holder.kind,
        "name": holder.name,
        "period": quota.period_s,
        "nodes": _against(round(held("max_nodes")), quota.max_nodes),
        "jobs": jobs(False),
        "node_hours": _against(held(HOURS), quota.node_hours)
        | {
            "held": _rounded(held(HOURS) - ended_hours),
            "next_freed": first and _rounded(first.hours),
            "next_freed_at": first and first.time + quota.period_s,
        },
        "preemptable_nodes": _against(
            round(held("max_preemptable_nodes")), quota.max_preemptable_nodes
        ),
        "preemptable_jobs": jobs(True),
        "preemptable_node_hours": _against(apart_hours, None),
        "fair_share": history.standing(holder, now)._asdict(),
    }


def _against(used: float, most: float | None) -> dict[str, Any]:
    left = None if most is None else _rounded(most - used)
    return {"used": _rounded(used), "limit": most, "left": left}


def _rounded(amount: float) -> float:
    return max(0, round(amount, 6))
