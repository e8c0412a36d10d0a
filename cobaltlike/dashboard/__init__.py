"""The dashboard: a read-only web page and Prometheus metrics, kept from the change feeds.

Scrapes and most views come from memory, so their number costs the daemons nothing. Hardware,
images, projects, usage and a node's history ask the daemons, at the rate that pacing.py allows.
The page shows only the attributes `rack` and `pool`, and those of a node's kind that do not look
like a login.
"""
