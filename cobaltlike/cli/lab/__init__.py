"""The commands that need no hardware: the lab, the demo and the simulator."""
