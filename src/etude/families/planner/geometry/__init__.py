"""Kinematics and collision checking on the CPU. Only `robots.py` imports torch."""
