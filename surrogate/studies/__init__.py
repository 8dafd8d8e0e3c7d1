"""Studies of a trained model: importance, maps, ablations and baselines."""
