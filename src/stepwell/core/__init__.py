"""Records, the parts' protocols, errors and seeds. It imports nothing else of Stepwell's."""
