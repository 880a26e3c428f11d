"""Running the candidates' fits within the budget, here or on other machines."""
