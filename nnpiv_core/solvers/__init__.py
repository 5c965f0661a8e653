"""The three loops. They see a game and its players, never users' data or backends."""
