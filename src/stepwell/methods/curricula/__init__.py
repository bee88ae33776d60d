"""Which tasks are sampled."""
