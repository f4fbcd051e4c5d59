"""The SQLite store: its schema, its commits and what has been committed."""
