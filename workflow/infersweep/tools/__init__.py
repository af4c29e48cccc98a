"""Other people's clients, results and configs."""
