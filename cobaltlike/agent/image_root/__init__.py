"""Reads and edits the files of an image that has been written."""
