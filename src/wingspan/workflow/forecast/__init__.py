"""`fit` for a forecast, whose folds are rolling origins and whose examples are windows."""
