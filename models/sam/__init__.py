"""SAM 2.1 and the original SAM as promptable image segmenters."""
