"""Several processes: launching, collectives, DDP and FSDP2."""
