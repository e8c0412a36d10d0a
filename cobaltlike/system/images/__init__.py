"""Which images there are, and how each has done."""
