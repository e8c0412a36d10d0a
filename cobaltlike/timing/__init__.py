"""Waiting, retrying and deadlines, on a clock that is passed in."""
