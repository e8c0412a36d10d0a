"""The program that runs in our ramdisk on a node. It uses the standard library alone.

loop.py runs one task at a time. All that needs a kernel is behind machine.py, for which
lab/simulated_machine.py stands in with files. A write marks the disk as unfinished first, and
writes the partition table last, so a failed one cannot be started.
"""
