"""What the agent writes into a managed image for one run: keys, account, names and addresses."""

from cobaltlike.agent.protocol import Access
from cobaltlike.model.nodes import Node
from cobaltlike.model.privileges import Privilege
from cobaltlike.system.networks.attachments import private_hosts
from cobaltlike.system.state import SystemState

#: How many nodes outside its job a node is told of, since a spare may join after it has started.
MAX_OTHER_NODES = 1000


def access_for(db: SystemState, node: Node) -> Access:
    assert node.group is not None, "only a job deploys a managed image"
    group = db.groups[node.group]
    assert group.keys is not None
    addresses = {one.port: one.address for one in node.attachments}
    gives_root = Privilege.ROOT not in node.withheld
    return Access(
        hostname=node.name,
        user=group.user,
        uid=group.uid,
        authorized_keys=(group.keys.login_public, *db.public_keys(group.user, group.uid)),
        host_key=group.keys.host,
        host_public_key=group.keys.host_public,
        instance_id=f"{group.task}-{node.name}",
        user_data=group.user_data if gives_root else "",
        login_key=group.keys.login,
        nodes=_addresses(db, group.location, node.pool),
        interfaces={port.mac: addresses.get(port, "") for port in node.ports},
        private_hosts=private_hosts(db, group) if node.attachments else {},
        gives_root=gives_root,
    )


def _addresses(db: SystemState, location: tuple[str, ...], pool: str) -> dict[str, str]:
    addresses = {name: db.nodes[name].address for name in location}
    if len(location) == 1:
        return addresses
    others = [node for node in db.nodes.values() if node.name not in addresses]
    others.sort(key=lambda node: (node.pool != pool, not node.enabled))
    return addresses | {node.name: node.address for node in others[:MAX_OTHER_NODES]}
