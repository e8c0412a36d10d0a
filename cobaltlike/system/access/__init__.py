"""Who gets into a job's nodes, and with which keys."""
