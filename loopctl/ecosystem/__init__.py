"""loopctl inside other optimisation packages."""
