"""The learners that forecast, and the backtests that judge them. See docs/forecasting.md.

Everything from a window of history to its features is written once, as an ONNX graph. Training runs
that graph, and the saved model holds it, so the two cannot differ.
"""
