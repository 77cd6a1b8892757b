"""A self-driving network controller."""
