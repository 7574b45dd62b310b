"""What `etude inspect` looks at."""
