"""vLLM as the sampler. Written against its releases 0.32 and 0.36."""
