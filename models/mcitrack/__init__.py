"""MCITrack (Kang et al., AAAI 2025), a box tracker. The torch code is in `modeling`."""
