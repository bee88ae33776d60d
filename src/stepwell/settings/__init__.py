"""Validated settings. Each field is a keyword in Python, a key in TOML and a flag on the command line."""
