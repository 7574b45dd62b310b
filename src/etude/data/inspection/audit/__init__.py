"""Comparing each demonstration with the rest, to find those that would spoil a policy."""
