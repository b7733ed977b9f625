"""Read-only views of the labels, and the choice of the frames that a person should check."""
