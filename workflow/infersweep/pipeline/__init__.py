"""What the Snakemake rules call: one run, from its request to its exit code."""
