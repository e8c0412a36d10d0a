"""Whether a job could ever run. The queue-manager and the system daemon both check with this."""
