"""What the dashboard knows of a state folder, and how it keeps that up to date."""
