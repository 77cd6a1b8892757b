"""Counters from routers and from recordings. Each protocol yields bursts of `Readings` until it fails."""
