"""The ensemble that predicts proton spectra, and the physics and tables beneath it."""
