"""Let colleagues into your running job, and list its guests.

A guest can use 'cobaltlike ssh', 'inventory' and 'console'. With a managed image they get the
job's login key, which opens your account and root on its nodes. They cannot end, extend or
renew the job, or switch its nodes.

examples:
  cobaltlike invite 1000 bob carol
  cobaltlike invite 1000 bob --revoke
  cobaltlike invite 1000
"""

from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.cli.common.output import print_json
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.text import printable

_NOT_TAKEN_BACK = (
    "the job's key is no longer handed to them, but a copy that they have, a shell that is open, "
    "and whatever they set up on the nodes work until the job ends"
)
_SITE_DECIDES = "this job has no key of its own, so the site's settings decide who can log in to it"


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("job", metavar="JOBID", type=checked(job_id), help="your running job")
    parser.add_argument("users", metavar="USER", nargs="*", help="their accounts on the head node")
    help = "take the invitation back; a key that they have fetched works until the job ends"
    parser.add_argument("--revoke", action="store_true", help=help)
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    users = [name for word in options.users for name in word.split(",") if name]
    if options.revoke and not users:
        parser.error("name the users")
    system = Connection("system")
    has_keys = "run_keys" in system.call("get_access", options.job)
    guests = system.call("invite_to_job", options.job, users, options.revoke)
    if options.json:
        print_json(guests)
    else:
        print(printable(f"guests of job {options.job}: {', '.join(guests) or 'none'}"))
    if users and not has_keys:
        parser.warn(_SITE_DECIDES)
    elif options.revoke:
        parser.warn(_NOT_TAKEN_BACK)
    return 0
