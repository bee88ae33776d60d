"""vLLM as the sampler. Written against its release 0.32."""
