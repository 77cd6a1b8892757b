"""What agents and the controller say to each other, and how it is authenticated."""
