"""Model weights: pinned downloads, checkpoint files, and the weights that users add."""
