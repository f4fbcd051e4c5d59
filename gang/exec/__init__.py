"""`pilotage exec`: running a command in the place of another member of a gang."""
