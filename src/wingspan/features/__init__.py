"""Fitted steps that turn a schema's columns into the matrix that a learner takes."""
