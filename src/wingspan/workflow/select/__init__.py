"""Choosing among the candidates, and assembling the winner into a model."""
