"""A daemon's database, and the change feed by which others mirror it.

Each daemon has one SQLite file of JSON records, with a write-ahead log, synchronous=FULL and
numbered migrations. It reads from indexed copies in memory, and store.py says why nobody reads what
is not on disk. A job's submission and a process group's request are stored apart from their status,
so a transition does not write an environment again.

`get_changes` is a long poll with a cursor. A mirror calls it at most every 50 ms, so a stream of
changes arrives in batches. The queue-manager and the scheduler call the system daemon's every 20
ms, because a node stands idle between two jobs until both have heard. A mirror starts over when its
cursor is from an earlier run of the other daemon.
"""
