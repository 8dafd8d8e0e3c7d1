"""Figures, as functions from data to a plotly figure, and the page that holds them."""
