"""Image encoders that families share."""
