"""Gymnasium environments, and recording episodes from them."""
