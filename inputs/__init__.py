"""Users' files turned into job specs."""
