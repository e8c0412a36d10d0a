"""The quotas of users and projects, and what counts against them."""
