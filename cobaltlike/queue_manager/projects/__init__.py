"""Projects and their members.

The queue-manager alone knows who is in a project. The image store and the scheduler ask it each
time, and the planner only compares a job's project with a reservation's. holds.py holds the waiting
jobs of a user who may no longer charge theirs. A change in a Unix group reaches them within 30 s.
"""
