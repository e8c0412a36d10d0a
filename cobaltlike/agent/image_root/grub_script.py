"""The script by which the disk loader starts an image's kernel after a reboot."""

from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import SCRIPT_PREFIX


def write_script(top: RootFolder, name: str, kernel: str, initrd: str, command_line: str) -> None:
    """`top` is the whole file system that has the kernel, and the paths start there."""
    commands = [["linux", kernel, *command_line.split()], *([["initrd", initrd]] if initrd else [])]
    # Without its initrd the kernel would only panic, and hide the cause.
    steps = "".join(
        f"if {verb} {' '.join(map(_quoted, words))}; then\n" for verb, *words in commands
    )
    top.remove(*top.names("", f"{SCRIPT_PREFIX}*"))
    top.write(f"/{SCRIPT_PREFIX}{name}", steps + "boot\n" + "fi\n" * len(commands), 0o600)


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"
