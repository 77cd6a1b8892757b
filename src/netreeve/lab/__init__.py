"""Simulated networks and traffic."""
