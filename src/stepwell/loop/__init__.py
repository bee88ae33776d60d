"""The step, and the run around it. Methods plug in through `method.Method`."""
