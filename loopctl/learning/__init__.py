"""Spending simulations on the ensemble: learning campaigns, and simulating before shooting."""
