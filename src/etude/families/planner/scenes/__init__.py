"""What a user says about a robot and its surroundings. Nothing here imports torch."""
