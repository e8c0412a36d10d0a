"""The record of a job: what it ran, on which hardware, and how that is stored.

A record costs no commit of its own. The nodes' hardware is taken from the mirror in the commit that
notes the start. Hardware, scripts and environments are stored by digest, so jobs share them.
"""
