"""All knowledge of batch systems."""
