"""The live routing engine's settings and senses."""
