"""Starts scripts as their users. The only code that runs as root; standard library only.

A process that has become a user may be unable to read Python's own files, so nothing here
imports lazily.

Each script is given to a shepherd process, which outlives every daemon. The task's folder, which
spool.py describes, is all the state that there is. Its FIFO has a reader exactly as long as a
shepherd has the task, so a reused process id cannot be mistaken for one, and the report is read
only when there is none.

The shepherd stays root, so a job can neither kill it nor forge its report. Its child becomes the
user before it opens any of the user's paths. Every orphan of the script is adopted, and all are
killed at the end. The shepherd also enforces the walltime if the system daemon is late.

pool.py keeps a shepherd for further tasks of the same user. At most 32 are idle, each for at most
30 s. One takes no further task if its priority or limits have been changed, or if a process of its
last one could not be killed.

For a plain script on the head, the shepherd's child is the starter, which is kept too. It is
replaced after a task that was signalled, could not start, left a process behind or hit a limit of
its scope. Relays, followers, placeholders and a lease's command get a fork of the shepherd.

A script runs from a copy of what was submitted. host/script_copy.sh makes and removes the copy as
the user, be it on the head, on a node or in a pilot. `started` names the copy, so it is removed
even if the shepherd is lost.

A shepherd takes SIGTERM for a shutdown of the head. It leaves a resumable task with no report, as a
killed shepherd does, and the system daemon has it resumed. Any other task ends with the cause
`head`.
"""
