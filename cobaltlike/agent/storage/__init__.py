"""Chooses, erases, writes and mounts a node's disks."""
