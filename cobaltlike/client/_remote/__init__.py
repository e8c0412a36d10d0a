"""Logs in to a job's hosts, runs commands there, and copies files."""
