"""Gymnasium environments: the built-in task, adapters, playing episodes and recording them."""
