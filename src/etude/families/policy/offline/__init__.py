"""Judging a policy on held-out demonstrations, with no simulator."""
