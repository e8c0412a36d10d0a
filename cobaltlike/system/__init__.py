"""The system daemon: nodes, holds, builds and process groups.

wiring.py makes the parts, and hands each the others that it needs. The reconcilers share the work,
and meet only in the database. The methods for our other daemons are in daemon_api.py.
"""
