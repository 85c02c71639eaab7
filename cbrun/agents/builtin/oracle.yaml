# Plays the case's reference solution: the trial runs the step's own reference script in place of this command.
name: oracle
command: "false"
prompt_via: file
