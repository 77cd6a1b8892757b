"""Made-up web traffic, the client guard's training, and its paper's scenarios."""
