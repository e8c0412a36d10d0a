"""The parts of a request that span several fields, and asking for the same again."""
