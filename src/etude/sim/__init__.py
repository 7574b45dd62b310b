"""Environments and agents, the rollouts that join them, and the simulators that `--env` names."""
