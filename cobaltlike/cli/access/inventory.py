"""Print an ssh_config or an Ansible inventory for the nodes of a running job.

The job's login key is put in a folder that only you can read, under $TMPDIR or /var/tmp. The
keys of jobs that have ended are removed from there.

The ssh_config matches only the nodes' names. For an editor, or to keep your own ProxyJump, put an
Include of it at the top of ~/.ssh/config, and print it again for each job.

Ansible gets the group 'nodes', with each node's cobalt_attrs and cobalt_networks. Each role is a
group too; one that is named all, ungrouped or nodes gets the prefix role_. Programs that use these
files do not renew the job's keepalive.

examples:
  cobaltlike inventory 1000 >nodes.conf && rsync -a -e 'ssh -F nodes.conf' src node01:
  cobaltlike inventory 1000 --format ansible >hosts.yml && ansible-playbook -i hosts.yml site.yml
"""

from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.client._remote.inventory import Inventory
from cobaltlike.parsing.hostlists import fold

_OUTLASTS_JOB = (
    "this job has no key of its own, so the inventory still reaches these nodes when they are "
    "another job's; delete it when the job ends"
)


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("job", metavar="JOBID", type=checked(job_id), help="a running job")
    parser.add_argument("--format", choices=["ssh", "ansible"], help="default: ssh")
    options = parser.parse_args(arguments)
    inventory = Inventory(options.job)
    if inventory.outlasts_job:
        parser.warn(_OUTLASTS_JOB)
    if options.format == "ansible":
        print(inventory.ansible(), end="")
        return 0
    print(inventory.ssh_config(), end="")
    if local := inventory.local_hosts:
        parser.warn(f"ssh cannot reach folders on this host ({fold(local)}); use cobaltlike ssh")
    return 0
