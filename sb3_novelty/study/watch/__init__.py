"""Show what a trained agent does and sees."""
