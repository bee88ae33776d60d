"""A file or folder for each method, with its settings, state, metrics and section of the report."""
