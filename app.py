"""Starts the web app, as `annotator serve` does."""

import sys

from annotator.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
