"""WebDataset: tar files in which adjacent members with one key form a sample."""
