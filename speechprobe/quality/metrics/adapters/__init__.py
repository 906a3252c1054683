"""Each ``load(files, device)`` gives a function of mono float32 samples and their rate, which threads may share.

An adapter that runs in an environment of its own cannot import speechprobe.
"""
