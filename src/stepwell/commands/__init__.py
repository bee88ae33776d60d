"""The Python functions and the command line, which wire the rest together."""
