"""How `Executor` runs Python calls.

    the user's program                      a pilot
    dispatcher  <--- CURVE --- runner --- pipes --- interpreter
    runner_jobs ---> matcher ---> (an ordinary, long-lived job)

`runner_jobs` keeps as many runners queued as there is work and room for. Each runner connects to the
`dispatcher`, which sends it bundles of calls, so no call or value passes through the matcher. The user's code
runs only in the `interpreter`, so the runner can tell which call crashed it, and start another.
Large values are blobs, which a runner fetches into a file that the other runners of its node share.
"""
