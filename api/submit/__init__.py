"""Sending work to the matcher, less what earlier runs have done."""
