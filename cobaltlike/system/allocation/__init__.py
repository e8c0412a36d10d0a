"""Which job has which nodes: validation, holds, assignment, and spares for failed nodes.

When one of a group's nodes has failed, blame.py weighs the evidence for each image, and
failure_analysis.py brings in spares, all in one transaction. A group's `location` lists its nodes
role by role, so a spare takes over the role with the place.
"""
