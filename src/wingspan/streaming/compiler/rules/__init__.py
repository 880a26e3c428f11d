"""One rule per kind of operation, each with the function that makes its nodes."""
