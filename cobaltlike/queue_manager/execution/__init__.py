"""Takes a job from its placement to its end, or back to the queue.

Each placement carries the job's revision and its queue as the scheduler saw them, and is void if
either has changed. If a run ends for a failed node or an outage, requeue.py puts the job back in
its queue before the nodes are freed, so that no later job can take them first.

A pre-emption or an admin's requeue is stored in the job's run as an eviction, and passed on with
`evict_run`. The process group's cause then decides, so a script that had ended first keeps its own
result.
"""
