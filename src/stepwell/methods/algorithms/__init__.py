"""What is learnt from them."""
