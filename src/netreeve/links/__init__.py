"""Two-way connections that both ends of the loop use."""
