"""`policy-improve` and `policy-rl`, which join a policy to a simulator or a world model."""
