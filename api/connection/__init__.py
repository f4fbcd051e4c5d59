"""How a client reaches the matcher, or the store when there is none.

channel          sends each request to the matcher or the store, and repeats it until it is answered
connector        keeps a socket open to whichever matcher the state folder names
session          starts a matcher, as a `matcher_process`, for a command that needs one
folder_watch     looks at the state folder, which may hang
patience         decides how long to wait, and tells the user why
"""
