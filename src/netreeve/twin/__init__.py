"""What the network is, and would be."""
