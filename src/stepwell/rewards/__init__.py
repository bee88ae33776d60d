"""What scores a group: the reference, the user's functions, or a vote."""
