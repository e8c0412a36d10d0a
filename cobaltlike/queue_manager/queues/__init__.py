"""Queues, and what they refuse."""
