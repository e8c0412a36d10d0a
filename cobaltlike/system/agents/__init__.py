"""The head's side of the steps that the agent carries out on a node.

agent/protocol.py defines the agent's one call. A task's id is the node's revision, so a late report
changes nothing.

A node records whose data may be on its disks, and a deploy for anybody else begins with an erase.
The erase after a job has the same first steps as such a deploy, which is why a job can take it
over. The image store asks the system daemon about each download, so only the node that is writing
an image can fetch it.
"""
