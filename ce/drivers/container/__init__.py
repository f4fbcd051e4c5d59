"""Payloads in Apptainer containers."""
