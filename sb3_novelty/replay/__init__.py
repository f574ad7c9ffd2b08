"""A replay memory that stores each frame once."""
