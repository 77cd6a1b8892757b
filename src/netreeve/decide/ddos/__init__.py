"""Find floods, and the fewest rules that stop them."""
