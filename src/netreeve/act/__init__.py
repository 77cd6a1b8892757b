"""Make the outside match the plan."""
