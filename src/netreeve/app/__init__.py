"""Settings, wiring and the running loop."""
