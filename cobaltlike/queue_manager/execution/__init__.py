"""Takes a job from its placement to its end, or back to the queue."""
