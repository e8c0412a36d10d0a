"""A daemon's database, and the change feed by which others mirror it."""
