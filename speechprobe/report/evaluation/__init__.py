"""The results of `evaluate`, with their tables, figures and page."""
