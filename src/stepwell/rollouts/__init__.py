"""Tasks into rollouts: the renderer, and the models that sample."""
