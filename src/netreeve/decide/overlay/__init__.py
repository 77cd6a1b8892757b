"""Cognitive packet routing: the protocol core that agents and the simulator share. No I/O, no clock."""
