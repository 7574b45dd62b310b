"""Comparing policies inside a world model, and if there is a simulator, against it."""
