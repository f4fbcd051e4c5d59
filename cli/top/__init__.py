"""`pilotage top`: what one view shows, and the terminal on which it is renewed."""
