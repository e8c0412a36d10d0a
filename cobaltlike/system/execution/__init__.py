"""Process groups: each is one run of a job's script, from its build to its end."""
