"""What becomes of the jobs that a state folder already has, when the same work is submitted again.

`plan` is the way in. `pairing/` finds the earlier job for each job of this work, `staleness/` finds which of
the Done ones are out of date, and `decision` says what runs. `report` words the notes for the user, and
`amendments` makes a decision last. `final_check` looks again when a run ends.

All of it happens in the submitting process, so that the matcher never touches a user's file.
"""
