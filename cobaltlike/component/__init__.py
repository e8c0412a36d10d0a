"""What makes a daemon.

A daemon is a `Component`. `@exposed(role)` offers a method over XML-RPC and JSON-RPC, and checks
its arguments against its annotations. `@query(view)` makes it answer with the fields that the
caller's specs name. `@automatic(period)` runs a method periodically; its runs never overlap, and an
exception does not end them.

Nodes, process groups, leases and jobs each have an enum of states and a table of transitions. A
change wakes a reconciler, whose step reads the present state, acts, and returns its next deadline.
Periodic methods wake everything, so a lost event only causes a delay. A step stores its intent
before it acts, and can be repeated: each run has a key, so a repeated `start_run` adds nothing.
"""
