"""The learner in the running loop."""
