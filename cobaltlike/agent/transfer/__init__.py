"""How an image gets to a node: from the image store, or from the node before it in a chain."""
