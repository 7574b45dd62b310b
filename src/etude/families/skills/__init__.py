"""Chunks of actions as a few discrete tokens, and back (Mete et al. 2024)."""
