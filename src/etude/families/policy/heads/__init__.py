"""Action heads: from encoded observations to a chunk of actions."""
