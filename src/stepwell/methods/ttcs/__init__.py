"""Questions written by a second policy: TTCS and R-Zero."""
