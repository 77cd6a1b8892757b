"""Wiring of the client guard, over files and in the running loop."""
