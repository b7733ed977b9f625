"""What a project keeps: records, the SQL store, video readers and dataset formats."""
