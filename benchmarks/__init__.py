"""Speed and accuracy measurements. They may import `tests.support`; tests never import them."""

import os

# The benchmarks' projects are temporary, and must not be created in a team's database.
os.environ.pop("ANNOTATOR_DATABASE", None)
