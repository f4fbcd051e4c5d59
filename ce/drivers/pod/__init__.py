"""Payloads that are pods of several containers."""
