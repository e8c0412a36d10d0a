"""Cobalt's daily accounting logs, which three daemons write."""
