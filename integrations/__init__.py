"""Adapters for other tools. Each is imported only by its tool."""
