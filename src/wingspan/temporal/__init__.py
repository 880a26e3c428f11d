"""Learners that take a `Timeline` and end as a streaming program."""
