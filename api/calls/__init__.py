"""Python calls as ordinary jobs, which outlive the program that queued them.

`submitting` writes a function and its arguments to the state folder (`files`), and queues a job for each
call. The `job` unpickles them in a new interpreter, and writes a file that `results` reads. The matcher
sees only each call's `fingerprint`, by which a resume knows it again.
"""
