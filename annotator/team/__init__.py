"""Accounts, permissions and the review workflow of a shared project."""
