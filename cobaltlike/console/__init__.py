"""The console daemon: records the consoles of all nodes, and lets users read their own part."""
