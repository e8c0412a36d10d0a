"""Keeps free nodes waiting in our ramdisk, erased and with the likeliest image written.

A node on standby keeps its deploy, and with it the agent's token. A job's deploy takes over that
boot of the agent, and a step that is under way keeps its task id. reconciler.py looks at a pool's
free nodes together, by the rules in planner/standby.py. The scheduler says what the queue wants
with `set_queue_demand`.

A private image that is written ahead counts as anybody's data from before its first byte, so every
path but a job for that image erases it.
"""
