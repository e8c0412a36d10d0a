"""The head's side of the steps that the agent carries out on a node."""
