"""The run folder: its record, its checkpoints, and resuming from them."""
