"""Edits of labels. Each edit is one undoable operation, and is committed before it returns.

Edits use optimistic locking, because a model may run for a second between reading and writing: an
edit is computed from a `TrackSnapshot`, and is rejected if the track's revision has changed by the
time it commits.
"""
