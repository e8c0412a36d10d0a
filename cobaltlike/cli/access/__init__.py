"""The commands with which users work on the nodes of their jobs."""
