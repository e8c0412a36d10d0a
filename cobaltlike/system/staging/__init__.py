"""Copies a job's inputs to its hosts, and its outputs back."""
