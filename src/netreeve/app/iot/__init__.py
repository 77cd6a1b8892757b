"""The wiring of the IoT gateway and its recommender."""
