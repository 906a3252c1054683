"""Published quality metrics: what each is, where its weights are, and how it is loaded."""
