"""Put a backup in place, with the daemons stopped. The present databases are kept in a folder.

Jobs that were waiting come back on hold, since they may have run since the backup was made.

examples:
  cobaltlike restore /var/backups/cobaltlike-monday.tar.gz
"""

from pathlib import Path

from cobaltlike.cli._arguments import Parser, checked, count
from cobaltlike.cli._config_option import add_config
from cobaltlike.cli._output import moment
from cobaltlike.config.settings import load_settings
from cobaltlike.operation.restore import Restored, restore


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
    options = parser.parse_args(arguments)
    _report(
        restore(load_settings(options.config), options.backup, options.skip_ids, options.kill_jobs)
    )
    return 0


def _report(restored: Restored) -> None:
    jobs = restored.amendments
    print(f"Restored the state of {moment(restored.taken)}. The next job is {jobs.next_job_id}.")
    if restored.kept_in:
        print(f"The databases that it replaces are in {restored.kept_in}.")
    for title, jobids in (
        ("Going on", jobs.continued),
        ("Failed, as their result is unknown", jobs.failed),
        ("On hold until qrls, as they may have run since", jobs.held),
    ):
        if jobids:
            print(f"{title}:", *jobids)
    print("Next: systemctl start cobaltlike.target")
