"""What a payload runs with, as its submitter and its worker must both see it."""
