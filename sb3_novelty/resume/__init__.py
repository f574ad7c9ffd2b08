"""The rolling checkpoint, and carrying on from one."""
