"""Rewards score whole groups. Only the local judge imports torch."""
