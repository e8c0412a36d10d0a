"""Hosts that are leased from outside allocators."""
