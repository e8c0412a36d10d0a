"""Brings a node up with an image.

A deploy is a list of steps that is stored on the node, with the index of the present one.
step_choice.py chooses the list, and deployer.py carries out each step, in one commit.
"""
