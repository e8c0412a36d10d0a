"""Keeps free nodes waiting in our ramdisk, erased and with the likeliest image written."""
