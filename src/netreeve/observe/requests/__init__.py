"""Web server logs and flows become request batches."""
