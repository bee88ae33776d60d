"""What `stepwell probe` measures, and what it makes of that."""
