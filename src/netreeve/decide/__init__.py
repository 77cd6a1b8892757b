"""Observations and the twin become proposals."""
