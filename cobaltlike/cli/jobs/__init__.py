"""The commands that submit, change and follow jobs."""
