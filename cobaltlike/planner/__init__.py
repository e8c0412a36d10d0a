"""Placement and backfill as pure functions. Sets of nodes are integers, a bit to a node.

There is no I/O and no clock. The scheduler, `find_job_location` and the simulator all call `plan`.

prefilter.py drops the jobs whose size or length rules them out before any is scored, and
priority.py sorts the rest into tiers of equal score. requests.py turns a job into a request, with
the nodes that suit it and the time that it needs. backfill.py then starts each request on a
`Timeline`, or promises it a later start if it is a protected job. A promise names particular nodes,
and picks busy ones first so that idle ones stay usable. On identical nodes, this is EASY backfill.
A reservation's windows are taken out of the common timeline, and its own jobs are planned on a
timeline of those windows.

A request has a duration for each state that its nodes can be in, and a promise counts the longest.
A job with roles has a request for each, and matching.py finds an assignment by augmenting paths, or
else the roles that compete. A job with `alike` is tried on each group of nodes. VLAN ids are
counted on one timeline for all reservations, whose jobs take ids first. An id is free again when no
port is in it. A job whose `begin` is still to come is left out of the plan, and the forecast adds
it after all others.

Pre-emptable jobs are planned apart. The timeline has their nodes back as if each had been told to
end now. A job that would start but for them gets a claim, which is a promise that the next plan
renews before all else. It claims nothing if the wait would make it delay a protected job, or while
a limit or a quota stops it. Claims are kept in memory; after a restart the job claims again, and
nodes that are being emptied cost it least. preemption.py chooses the jobs to end, which is an
approximation for a job that has roles or lacks more than 64 nodes. filling.py starts pre-emptable
jobs on what is left.
"""
