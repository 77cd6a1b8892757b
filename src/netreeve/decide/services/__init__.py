"""Service classes: the gateway's queue, and the recommender of device settings."""
