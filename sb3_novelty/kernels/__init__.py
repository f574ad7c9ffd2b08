"""Compiled code on plain arrays. Nothing here knows of SB3 or torch."""
