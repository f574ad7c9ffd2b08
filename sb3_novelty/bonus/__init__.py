"""The exploration bonus."""
