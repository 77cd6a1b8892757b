"""Proposals become a safe plan."""
