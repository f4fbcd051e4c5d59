"""Which Done jobs are out of date, and what it would cost to run them again."""
