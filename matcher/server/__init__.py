"""The matcher's process: its socket, its loop, its commits and its hold on the state folder."""
