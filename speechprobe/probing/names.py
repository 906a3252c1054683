"""The names of the baselines and of the scores, as they stand in tables of results."""

BASELINE = "baseline:"
STANDARD_BASELINES = ("random", "duration", "log-mel", "mfcc")
BEST = "best"  # in place of a layer's name: each fold uses the layer that its own validation chose
WEIGHTED = "weighted"  # a learned weighted sum of layers
PROCEDURE = "procedure"  # each fold chooses between the layers and their weighted sum
BOUNDS = ("", "_low", "_high")
LEVEL = 0.05  # of every test
