"""A campaign: its file, its folder, and the shot loop that runs it."""
