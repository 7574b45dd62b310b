"""Kinematics and distances, for thousands of configurations at once, on the CPU.

Within this package coordinates come first, as in (3, count): torch is several times faster along a
long last axis than along one of three.
"""
