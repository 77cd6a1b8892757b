"""The DDoS learner: models, their training and renewal, and what they say of routers."""
