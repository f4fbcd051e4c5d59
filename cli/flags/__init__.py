"""Flags that several commands share. Values stay as typed, for `inputs` to check."""
