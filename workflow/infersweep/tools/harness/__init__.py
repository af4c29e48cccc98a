"""What the outside tools share: how one is run, and what its results are read into."""
