"""Plain typed data that all stages share."""
