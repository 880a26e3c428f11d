"""These learners take a `Timeline` and end as a streaming program."""
