"""Process groups: each is one run of a job's script, from its build to its end.

A group reaches its hosts through a `HostSource`, of which there are two: allocation/rack_hosts.py
for our own nodes, and leases/leased_hosts.py.
"""
