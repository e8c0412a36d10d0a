"""Which job has which nodes: validation, holds, assignment, and spares for failed nodes."""
