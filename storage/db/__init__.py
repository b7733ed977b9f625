"""The project database, on SQLite or PostgreSQL.

`database.Database` provides transactions, and the other modules' functions run on their
connections. A function that builds a statement precedes the function that executes it. Statements
on frequent paths are cached, because building one takes longer than executing it.
"""
