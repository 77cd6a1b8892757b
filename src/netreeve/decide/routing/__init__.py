"""Constrained paths and traffic engineering."""
