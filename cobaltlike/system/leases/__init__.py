"""Hosts that are leased from outside allocators.

A lease is stored with a tag before it is asked for, and the allocator is searched for that tag
first, so a request whose answer was lost is not made twice. The tag's prefix is kept in the
database. Whatever has that prefix and belongs to no lease, such as a request that arrived late, is
released: at the start, every five minutes, and when a lease becomes active or ends.

A lease is `releasing` before it is released, because the allocator may be out of reach when a job
ends, and the job should not wait for it. It is given back by the end of its time, even if the
forker is down. A new lease is polled more often than `poll_interval` says.

A provider tells an allocator that is unreachable from a lease that is gone. Its worker process dies
with the daemon, is replaced after a crash or 120 s of silence, and serves one call at a time. At
most one lease request and one user's call wait for it, so a backlog of those cannot delay renewals.
Each lease handles one call from its user at a time.
"""
