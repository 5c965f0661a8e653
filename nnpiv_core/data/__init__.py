"""Reading and validating users' data, and converting it to a game."""
