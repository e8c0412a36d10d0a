"""A node's life: inventory, deploy, liveness, cleanup and quarantine.

reconciler.py gives each node the step for its state. A deploy is a list of steps that is stored on
the node, with the index of the present one. step_choice.py chooses the list, and deploy.py carries
out each step, in one commit. Quarantine is a record beside the phase, so a node's test is an
ordinary deploy. An admin's power command is stored first and carried out by a step, like everything
else.
"""
