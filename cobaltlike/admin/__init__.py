"""What an admin does around the daemons: set them up, reload, examine, back up and restore."""
