"""List the images, or add, build, save, share and remove managed ones.

The listing has the median times of each image's latest builds in each pool. Build is from
power-on to the callback, and Boot from there until the node answers.

With --json, a managed image's name is NAME@VERSION, and it also has digest, version, owner, format,
size, needs, added, users, groups, projects and all. While the image store is away, only entry
images are listed, and other listings hide the names that you have not been shown lately.

examples:
  cobaltlike images
  cobaltlike images --json
  cobaltlike images add mine root.tar.gz
  cobaltlike images add cloud debian-12-generic-amd64.qcow2
  cobaltlike images add node docker://registry.example.org/lab/node:v1
  cobaltlike images build debian mine --packages gcc make --script setup.sh
  cobaltlike images save 1234 node01 mine
  cobaltlike images share mine --user ann bob --group netlab
  cobaltlike images share mine --project optics
  cobaltlike images share mine --all --revoke
  cobaltlike images rm mine@1
"""

from argparse import Namespace
from pathlib import Path

from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.cli.nodes import _image_listing
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.text import is_name, printable, quoted

_ADD = """\
It is checked and converted here, with your own rights, in $TMPDIR or /var/tmp. The command
prints NAME@VERSION. If the upload is interrupted, the same command resumes it. It waits up to
two minutes for a store that is restarting. Only SIGKILL leaves its private files behind.

A tarball may have one folder around the root. Owners (by number), modes, extended attributes, hard
links and devices are kept, but / itself is always root's, with mode 755. A member below a symbolic
link goes where the link leads inside the image, and sparse files are written in full. A path with
.. is refused, as is a hard link to a file that is not in the image.

A disk needs a partition with ext4, xfs, btrfs or LVM, and its /boot may be another ext4 partition.
A qcow2 is refused if it is encrypted, or names a backing file or a data file. One that is cut at a
multiple of 512 bytes inside its last cluster looks whole, and is not noticed.

Of a container image, linux/amd64 is taken. Its layers are checked and merged, and its entry point
and environment are not used. skopeo uses your own logins and registries.conf."""
_BUILD = """\
It has this host's Debian release from the mirror that apt uses, with a kernel, systemd, sshd
and sudo. This needs mmdebstrap. The command prints NAME@VERSION.

The image has no host keys, machine id, host name or proxy settings. Its sources.list names the
mirror without any password. The script has this host's network, and if it fails, the build does.
If the upload is interrupted, 'images add' resumes it from the file of --output."""
_SAVE = """\
The job must run a managed image. The node's files are fetched over SSH and packed here, in
$TMPDIR or /var/tmp. The run's keys, host keys and machine id are left out, but your own secrets
are not. The command prints NAME@VERSION. Leased hosts and simulated nodes cannot be saved.

It logs in as root, and uses the node's tar. GNU tar keeps extended attributes and ACLs. BusyBox's
keeps neither, needs xargs, and may save hard links as copies.

All mounted file systems of the root's disk become one ext4, and /etc/fstab is changed to match.
Other disks, network mounts, tmpfs, /proc, /sys and /run become empty folders. Swap files are left
out."""


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_args(arguments)
    if options.action and options.json:
        parser.error("--json is only for the listing")
    match options.action:
        case None:
            _image_listing.show(parser, options.json)
        case "share":
            _share(parser, options)
        case "rm":
            _remove(options.image)
        case _:
            from cobaltlike.cli.nodes import _image_adding  # Slow to import.

            getattr(_image_adding, options.action)(parser, options)
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    parser.add_json()
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    name_help = "a new name, or one of yours for its next version"

    add = parser.add_action(actions, "add", "add an image from a file or a registry", _ADD)
    add.add_argument("name", metavar="NAME", type=checked(_name), help=name_help)
    add.add_argument(
        "source",
        metavar="SOURCE",
        help="a root tarball, a raw or qcow2 disk, an ext4 file system, an OCI layout as "
        "FOLDER[:TAG], or docker://REFERENCE",
    )

    build = parser.add_action(actions, "build", "build an image and add it", _BUILD)
    build.add_argument("system", choices=["debian"], help="the distribution")
    build.add_argument("name", metavar="NAME", type=checked(_name), help=name_help)
    _add_list(build, "--packages", "PACKAGE", "more packages, parted by spaces or commas")
    build.add_argument(
        "--script", metavar="FILE", type=Path, help="run this as root inside the new system"
    )
    build.add_argument("--output", metavar="FILE", type=Path, help="also keep the tarball there")

    save = parser.add_action(actions, "save", "add an image of a node of a running job", _SAVE)
    save.add_argument("jobid", metavar="JOBID", type=checked(job_id), help="the job")
    save.add_argument("node", metavar="NODE", help="one of its nodes")
    save.add_argument("name", metavar="NAME", type=checked(_name), help=name_help)
    save.add_argument(
        "--shared", action="store_true", help="even if NAME is shared, so that others get it too"
    )

    share = parser.add_action(actions, "share", "let others use every version of an image")
    share.add_argument("image", metavar="IMAGE", help="its name, without a version")
    _add_list(share, "--user", "USER", "with these users")
    _add_list(share, "--group", "GROUP", "with the members of these Unix groups")
    _add_list(share, "--project", "PROJECT", "with the members of these projects")
    share.add_argument("--all", action="store_true", help="with everybody")
    share.add_argument("--revoke", action="store_true", help="take that sharing back")

    remove = parser.add_action(actions, "rm", "remove an image that no job needs")
    remove.add_argument("image", metavar="IMAGE", help="NAME@VERSION, or NAME for every version")
    return parser


def _add_list(parser: Parser, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(flag, metavar=metavar, nargs="+", action="extend", default=[], help=help)


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError(f"{quoted(text)} cannot be an image's name: use letters, digits and ._-")
    return text


def _share(parser: Parser, options: Namespace) -> None:
    whom = {"users": _split(options.user), "groups": _split(options.group), "all": options.all}
    whom["projects"] = _split(options.project)
    if not any(whom.values()):
        parser.error("say with whom: --user, --group, --project or --all")
    sharing = Connection("image-store").call("share_image", options.image, whom, options.revoke)
    shared_with = _image_listing.shared_with(sharing)
    state = f"shared with {shared_with}" if shared_with else "private"
    print(printable(f"{options.image} is {state}"))


def _remove(image: str) -> None:
    """Unfinished uploads count against the quota, so a bare name removes those too."""
    store = Connection("image-store")
    if "@" not in image and store.call("cancel_image_uploads", image):
        print(f"removed the unfinished uploads of {image}")
        if all(other["name"] != image for other in store.call("get_managed_images")):
            return
    for label in store.call("delete_image", image):
        print(f"removed {label}")


def _split(words: list[str]) -> list[str]:
    return [name for word in words for name in word.split(",") if name]
