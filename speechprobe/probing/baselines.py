"""How baselines are named among the models in a table of results."""

BASELINE = "baseline:"
