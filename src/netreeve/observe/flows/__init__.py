"""Flow exports, captures and tables become flow batches."""
