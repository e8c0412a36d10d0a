"""The program that runs in our ramdisk on a node. It uses the standard library alone."""
