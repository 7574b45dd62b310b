"""Metrics, media and messages, for trackers and for the terminal."""
