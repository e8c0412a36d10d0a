"""The daemon that owns the managed images."""
