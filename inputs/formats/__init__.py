"""One folder for each file format. A new one goes here, and `inputs/work.py` names its suffix."""
