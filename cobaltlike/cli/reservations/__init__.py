"""The commands for reservations."""
