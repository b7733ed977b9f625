"""Code shared by the dataset readers and writers."""
