"""One file for each family of models. Each has a ``load(path, pretrained)`` that gives an `Encoder`."""
