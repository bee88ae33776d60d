"""Runs model-written code confined by the kernel. The server side uses only the standard library."""
