"""The stages of one process as three roles on several machines."""
