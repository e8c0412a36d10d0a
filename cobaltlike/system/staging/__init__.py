"""Copies a job's inputs to its hosts, and its outputs back.

A process group is `staging-in` before its script starts, and `staging-out` before it ends. The
forker runs each copy as a task of its own, from shell scripts, as the job's user. A job that ends
while its inputs are copied also passes `staging-out`, which removes them.
"""
