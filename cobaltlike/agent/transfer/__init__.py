"""How an image gets to a node: from the image store, or from the node before it in a chain.

A node fetches from the one before it while that one is still writing. It knows three of them, and
goes on from the same byte at the next, or at the store. A node that the head sees at another
address than its own, as in a lab of virtual machines, fetches only from the store.

If a write fails after another node has sent some of the bytes, it is done again from the store
alone. Only that attempt can blame the image or the node.
"""
