"""Tables that are larger than memory. See docs/clusters.md.

A sample of such a table is the `Problem`, and goes the way of any other. Only the linear learner
goes on from the sample to all rows, by summing over chunks of them.
"""

from wingspan.workflow.chunked.large import LargeTable, read_large_table

__all__ = ["LargeTable", "read_large_table"]
