"""The commands as the terminal sees them: flags in, text out."""
