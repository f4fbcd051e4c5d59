"""What clients, pilots and the matcher say to each other, and how it travels."""
