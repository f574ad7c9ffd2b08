"""The rolling checkpoint, and resuming from one."""
