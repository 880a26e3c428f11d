"""Why an example got its prediction, as Shapley values of its parts. See docs/explaining.md."""
