"""A seeded campaign of faults against the real processes. docs/chaos.rst describes it."""
