"""Replays a log of jobs through the planner.

The time grows with the machine, since sets of nodes are bit masks.
"""
