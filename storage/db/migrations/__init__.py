"""Alembic migrations. A released migration never changes."""
