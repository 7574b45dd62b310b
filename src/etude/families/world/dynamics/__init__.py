"""The networks that predict the next frame. Each is a `Dynamics`, built by its config."""
