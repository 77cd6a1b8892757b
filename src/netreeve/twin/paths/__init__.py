"""Compiled searches over a topology."""
