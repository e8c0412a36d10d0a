"""The disk loaders: two builds of GRUB that start the kernel of a managed image from its disk.

Each looks on all disks for the script that the agent has written. The script's name is new for each
boot, so that nobody can have left a file of that name anywhere. GRUB takes no arguments, so a node
gets its own copy of the loader, with the name in it.
"""

import struct

#: The files in the ramdisk's folder, by firmware. The first loads as a Linux kernel does.
FILES = {"bios": "disk-loader.lkrn", "uefi": "disk-loader.efi"}

#: Where the name goes in the loader for UEFI.
BLANK_NAME = "name-of-the-script-for-this-boot"

#: The loader for a BIOS is compressed, but for its first two sectors. The name goes into the unused
#: end of the second as four numbers, and the loader moves that sector to a fixed address.
NAME_OFFSET = 0x3F0
NAME_ADDRESS = 0x61F0
NAME_NUMBERS = struct.Struct("<4I")


def with_name(loader: bytes, firmware: str, name: str) -> bytes:
    """`name` has 32 hexadecimal digits. Raises ValueError for a file that is no disk loader."""
    if firmware == "uefi" and loader.count(BLANK_NAME.encode()) == 1:
        return loader.replace(BLANK_NAME.encode(), name.encode())
    end = NAME_OFFSET + NAME_NUMBERS.size
    if firmware == "bios" and loader[NAME_OFFSET:end] == bytes(NAME_NUMBERS.size):
        numbers = (int(name[at : at + 8], 16) for at in range(0, 32, 8))
        return loader[:NAME_OFFSET] + NAME_NUMBERS.pack(*numbers) + loader[end:]
    raise ValueError("it is damaged")
