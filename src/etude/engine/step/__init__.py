"""One optimiser step: phases, losses, gradients and the EMA."""
