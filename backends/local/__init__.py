"""This machine alone, with no batch system."""
