# Does nothing, to show what an untouched workspace scores.
name: nop
command: "true"
prompt_via: file
