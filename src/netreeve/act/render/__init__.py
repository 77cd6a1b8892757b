"""Rules as text for other systems. Pure functions."""
