"""Camera frames to discrete tokens, and back."""
