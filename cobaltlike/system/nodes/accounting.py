"""Which accounting records a change to a node gives."""

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.model.nodes import Node
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock


def keep_accounts(db: SystemState, accounting_log: AccountingLog, clock: Clock) -> None:
    def changed(old: Node | None, new: Node | None) -> None:
        is_up = bool(new and new.in_service)
        if is_up != bool(old and old.in_service) and (node := new or old):
            user = {"user": accounting_log.requester} if accounting_log.requester else {}
            accounting_log.record(
                "NU" if is_up else "ND", node.name, {"reason": _why(old, new), **user}
            )

    db.nodes.trigger(changed)


def _why(old: Node | None, new: Node | None) -> str:
    if old is None or new is None:
        return "removed" if old else "added"
    if new.in_service:
        if old.is_unavailable or old.is_kept_by_switch:
            return "available again"
        return "left quarantine" if old.quarantine else "put in service"
    if new.quarantine:
        return f"{'unavailable' if new.is_unavailable else 'quarantined'}: {new.quarantine.reason}"
    if new.enabled and new.is_kept_by_switch:
        return f"unavailable: {new.port_problem}"
    return new.note or "taken out of service"
