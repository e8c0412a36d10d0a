"""Write an image anew to nodes of your running job, and wait until they are up.

All files on those nodes are lost. A node that does not come up stays the job's.

examples:
  cobaltlike reimage 1000
  cobaltlike reimage 1000 'node[02-03]' --image debian@2
"""

import shutil
from pathlib import Path

from cobaltlike.cli.access._own_nodes import OwnNodes
from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.cli.nodes._listing import add_nodes, each_once
from cobaltlike.cli.nodes.power import report
from cobaltlike.client._remote.job_folders import is_private
from cobaltlike.client._remote.logins import JobLogins


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_argument("job", metavar="JOBID", type=checked(job_id), help="your running job")
    add_nodes(parser)
    parser.add_argument("--image", metavar="IMAGE", help="default: the one that each node has")
    parser.add_json()
    options = parser.parse_intermixed_args(arguments)
    nodes = OwnNodes(parser, options.job, each_once(options.nodes))
    logins = JobLogins(options.job)
    nodes.reimage(options.image)
    for host in map(logins.host, nodes.names):  # No build reaches a lab node's folder.
        if host.ssh is None and is_private(folder := Path(logins.folder(host))):
            shutil.rmtree(folder, ignore_errors=True)
    return report(parser, nodes.results(), options.json)
