"""The commands for nodes, their images, their power and leases."""
