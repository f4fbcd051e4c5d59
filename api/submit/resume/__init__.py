"""What becomes of the jobs that a state folder already has, when the same work is submitted again.

Which earlier job is which of this work's?    identity, moves, matching -> lineup
Which does a changed one take the place of?   succession
Is a Done one out of date?                    history against present   -> changes, authors, descendants
So what runs, and what is the user told?      decision, causes, report, accepting -> plan

All of it happens in the submitting process, so that the matcher never touches a user's file.
"""
