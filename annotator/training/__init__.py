"""Training of GCR and MCITrack on one resumable loop."""
