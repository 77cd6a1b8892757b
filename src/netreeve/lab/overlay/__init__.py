"""Simulated overlays, and the experiments on them."""
