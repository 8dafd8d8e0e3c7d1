"""Shots to 95% of the optimum: loopctl against Xopt, Ax, Optuna and BoTorch."""
