"""Answers to clients' questions, from the store."""
