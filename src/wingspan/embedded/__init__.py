"""Writes a graph as one C99 source file and its header. See docs/microcontrollers.md.

`lowering` turns the graph into loops, and `tape` writes those as C. `step` and `row` put them in
the functions that a program calls, and `library` writes the two files.
"""
