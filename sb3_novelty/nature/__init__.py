"""The 2015 Nature recipe: preprocessing, network, optimiser and schedule."""
