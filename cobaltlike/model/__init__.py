"""The records that daemons exchange, and the tables of their states."""
