"""Training on majority votes."""
