"""Finds sick nodes, tells them from the site's trouble, and brings them back.

Quarantine is a record beside the phase, so a node's test is an ordinary deploy.
"""
