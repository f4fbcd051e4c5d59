"""Users' files and commands, turned into job specs. `work.py` picks the reader, from `formats/`."""
