"""Jobs' private networks: nodes' ports, their VLANs and addresses, and the switches' part."""
