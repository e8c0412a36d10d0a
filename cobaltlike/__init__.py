"""A batch scheduler for bare-metal testbeds."""

__version__ = "0.2.0"
