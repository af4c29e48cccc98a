"""A tuning, between the results folder and the chooser in tuning/."""
