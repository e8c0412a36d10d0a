"""A node's life: inventory, deploy, liveness, cleanup and quarantine."""
