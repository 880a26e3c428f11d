"""Splits, metrics, intervals, decision rules and findings."""
