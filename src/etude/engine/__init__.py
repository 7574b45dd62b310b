"""The training engine. It owns time, devices, gradients and files."""
