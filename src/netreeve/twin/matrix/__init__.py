"""The live traffic matrix."""
