"""Series to forecast: their frequency, their columns, and windows on their history."""
