"""Builds the ramdisk in which the agent runs, from Debian's packages."""
