"""The cases of everything.py. A suite is a function that is called with a `Bench` once for each size."""
