"""Taking in new jobs, and checking that they could run."""
