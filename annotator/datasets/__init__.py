"""Import and export of a project's labels, project archives and backups."""
