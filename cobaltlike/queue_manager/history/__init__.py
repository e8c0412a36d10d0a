"""Jobs that have ended: searching them, adding up their usage, and dropping old ones."""
