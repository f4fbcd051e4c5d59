"""What each of our processes needs: its identity, title, signals, clock and background calls."""
