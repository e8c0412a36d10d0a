"""Jobs' private networks: nodes' ports, their VLANs and addresses, and the switches' part.

A run's VLAN ids and addresses are its nodes' `attachments`, stored in the commit that makes the
group. A port is due from then until it is read back, and again from the release. A node with a due
port and no group is not free. reconciler.py makes one call at a time to each switch: new moves
together, and rejected ones singly.
"""
