"""How submissions, pilots' reports and clients' sessions change the matcher's state."""
