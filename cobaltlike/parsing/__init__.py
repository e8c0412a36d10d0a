"""Reading and showing values: names, addresses, times, host ranges and queries."""
