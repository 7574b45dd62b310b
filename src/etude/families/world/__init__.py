"""The next frames, given the last ones and the actions."""
