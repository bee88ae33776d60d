"""Tasks, and the files and generators that they come from. Nothing here imports torch."""
