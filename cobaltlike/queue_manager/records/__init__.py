"""The record of a job: what it ran, on which hardware, and how that is stored."""
