"""The clip that a new project starts with. CREDITS.md says whose it is."""

from pathlib import Path

SAMPLE_CLIP = Path(__file__).with_name("big-buck-bunny.mp4")
