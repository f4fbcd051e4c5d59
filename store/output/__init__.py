"""Jobs' kept output, in segment files."""
