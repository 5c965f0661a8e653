"""Linear IV: absorbed effects, controls, first stages and their strength."""
