"""Sensor recordings: their schema, and the timeline that holds them."""
