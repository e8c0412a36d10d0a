"""Reads the three kinds of dependency, which a job stores as one list and two parts of it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from cobaltlike.faults import Code, Fault
from cobaltlike.model.arrays import JobName, job_names
from cobaltlike.parsing import fields
from cobaltlike.queue_manager.jobs.job import Job

KINDS = ("after_success", "after_any", "after_failure")


def parents(value: Any) -> tuple[JobName, ...]:
    text = ":".join(map(str, value)) if isinstance(value, list) else fields.text(value)
    return tuple(dict.fromkeys(job_names(text)))


def with_parents(values: Mapping[str, Any], job: Job | None = None) -> dict[str, Any]:
    """The values with `after`. The kinds that they leave out stay as the job has them."""
    kinds = {kind: values.get(kind, getattr(job, kind, ())) for kind in KINDS}
    after = tuple(parent for named in kinds.values() for parent in named)
    if len(set(after)) < len(after):
        ((twice, _),) = Counter(after).most_common(1)
        raise Fault(f"{twice} is named in two kinds of dependency", Code.VALIDATION)
    stored = {**values, **kinds, "after": after}
    del stored["after_success"]
    return stored
