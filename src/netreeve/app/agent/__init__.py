"""The overlay agent: a small daemon of its own, which imports nothing of the controller."""
