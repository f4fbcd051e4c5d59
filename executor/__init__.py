"""How `Executor` runs Python calls.

    the user's program                     a pilot
    dispatcher <--- CURVE --- runner --- pipes --- interpreter
    staffing ---> matcher ---> (an ordinary, long-lived job)

`staffing` keeps as many runner jobs queued as there is work and room for. Each `runner` calls back to the
`dispatcher`, which feeds it bundles of calls, so no call or value passes through the matcher. The user's code
runs only in the `interpreter`, so the runner can tell which call crashed it, and start another.
"""
