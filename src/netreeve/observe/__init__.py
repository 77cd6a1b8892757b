"""Outside bytes become observations."""
