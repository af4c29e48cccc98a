"""Tables, verdicts and capacity, computed from stored points."""
