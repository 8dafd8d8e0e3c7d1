"""Offline replay: what happened, what else could have, and why each shot was fired."""
