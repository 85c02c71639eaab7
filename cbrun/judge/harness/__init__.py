"""What runs inside the judge's container: the standard library only, on Python 3.8 and later.

As root: final_judge (the rule), suite_run, ownership, commands, supervise, sessions, readers, inventory.
As the tests' user, in the runner's process: launcher, run_pytest, run_unittest, imports, and the guards
(guards, access, integrity, equality, origins).
"""
