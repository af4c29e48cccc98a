"""Charts: which ones to draw, their Vega-Lite specifications, and SVG."""
