def run_other(suite, outcome, deadline):
    run = suite.start()
    run.wait(deadline)
    outcome.exit_code = run.exit_code
