"""The results folder and the formats stored in it."""
