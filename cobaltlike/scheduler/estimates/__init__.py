"""When waiting jobs should start, and what they wait for."""
