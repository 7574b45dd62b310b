"""Episodes read in place, and what turns them into training examples."""
