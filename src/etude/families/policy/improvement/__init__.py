"""Improving a policy from its own attempts, recorded or made in rounds. It serves every head."""
