"""Tracking jobs: planning their segments, scheduling and running them, and merging the results."""
