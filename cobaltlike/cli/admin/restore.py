"""Put a backup in place, with the daemons stopped. The present databases are kept in a folder.

Jobs that were waiting come back on hold, since they may have run since the backup was made.

Nodes and reservations stay as the present databases have them. If those cannot be read, every node
comes back down and scheduling disabled, until 'nodeadm --up' and 'schedctl --start'.

examples:
  cobaltlike restore /var/backups/cobaltlike-monday.tar.gz
"""

import shlex
from pathlib import Path

from cobaltlike.admin.restore import Restored, restore
from cobaltlike.admin.restore_images import ImageFixups
from cobaltlike.cli.common.arguments import Parser, checked, count
from cobaltlike.cli.common.config_option import add_config
from cobaltlike.cli.common.output import moment
from cobaltlike.config.settings import load_settings
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import counted, printable


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument(
        "backup", metavar="BACKUP", type=Path, help="a file from 'cobaltlike backup'"
    )
    add_config(parser)
    parser.add_argument(
        "--skip-ids",
        metavar="N",
        type=checked(count),
        default=100_000,
        help="at most how many jobs were submitted since the backup (%(default)s)",
    )
    parser.add_argument(
        "--kill-jobs", action="store_true", help="give up scripts that started after the backup"
    )
    parser.add_argument(
        "--trust-tokens",
        action="store_true",
        help="bring back lost tokens, although some may have been revoked since the backup",
    )
    options = parser.parse_args(arguments)
    settings = load_settings(options.config)
    restored = restore(
        settings, options.backup, options.skip_ids, options.kill_jobs, options.trust_tokens
    )
    _report(restored)
    _report_images(restored.images)
    _print_next_steps(restored)
    return 0


def _report(restored: Restored) -> None:
    done = restored.amendments
    print(f"Restored the state of {moment(restored.taken)}. The next job is {done.next_job_id}.")
    if restored.kept_in:
        print(f"The databases that it replaces are in {restored.kept_in}.")
    if restored.logs_mended:
        print(f"Put back the lost records of {counted(restored.logs_mended, 'accounting log')}.")
    for title, jobids in (
        ("Going on", done.continued),
        ("Failed, as their result is unknown", done.failed),
        ("On hold until qrls, as they may have run since", done.held),
    ):
        if jobids:
            print(f"{title}:", *jobids)
    for title, names in (
        ("Nodes that were added since, and stay", done.nodes.added),
        ("Nodes that were removed since, and stay removed", done.nodes.removed),
        ("Nodes that stay out of service", done.nodes.kept_out),
    ):
        if names:
            print(f"{title}: {fold(names)}")
    if done.tokens_left_out:
        tokens = counted(done.tokens_left_out, "token")
        print(f"Left out {tokens} that may have been revoked since.")
        print("    Give out new ones, or run this again now with --trust-tokens.")
    if restored.gaps:
        print("All nodes are down, since what admins did after the backup is not known:")
        for gap in restored.gaps:
            print(f"    {printable(gap)}")


def _report_images(images: ImageFixups) -> None:
    if images.is_replaced:
        print("The catalogue of images is as the backup had it. New versions skip some numbers.")
    for title, names in (
        ("Images that are private again, as sharing may have been revoked", images.unshared),
        ("Images whose files are missing, since a backup has none", images.without_file),
        ("Image files that are kept, but are not in the catalogue", images.unknown_files),
    ):
        if names:
            print(f"{title}:", *(printable(str(name)) for name in names))


def _print_next_steps(restored: Restored) -> None:
    done = restored.amendments
    print("Next: systemctl start cobaltlike.target")
    if names := done.nodes.taken_down:
        print("Then repeat any later changes to nodes and reservations.")
        print("These nodes were in service. Put back those whose disks jobs may still overwrite:")
        print(f"    nodeadm --up {shlex.quote(fold(names))}")
    if not done.is_scheduling:
        print("Scheduling is disabled until: schedctl --start")
