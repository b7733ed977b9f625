"""Model execution, in this process, a subprocess or a Ray cluster. It never uses the database."""
