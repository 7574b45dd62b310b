"""Which skill to use, given cameras, state and task (Mete et al. 2024)."""
