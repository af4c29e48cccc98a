"""What is stored and judged: metrics, findings, samples and records."""
