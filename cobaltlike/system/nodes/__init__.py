"""A node's life: its inventory, its history, its power, and its way back from a job.

reconciler.py gives each node the step for its state. An admin's power command is stored first and
carried out by a step, like everything else.
"""
