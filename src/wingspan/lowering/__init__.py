"""Lowers an ONNX graph of fixed shapes to loops over strided arrays.

The graph is traced once over NumPy views. Slices, transposes and reshapes become strides, and the
rest becomes loops on a `Tape`. One subclass of that makes machine code for the streaming runner,
and another writes C.
"""
