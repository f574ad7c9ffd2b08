"""Ways to turn an observation into the code that a forward model predicts."""
