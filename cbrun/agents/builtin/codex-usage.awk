# Codex prints its token usage only when a turn succeeds. Its session file has a running total, so copy that into
# the stream after each step: then a run that is killed or fails still shows what it spent.
{ print; fflush() }

/^\{"type":"thread.started"/ {
    split($0, quoted, "\"")
    thread = quoted[8]
}

/^\{"type":"(item\.|turn\.failed)/ && thread ~ /^[0-9a-f-]+$/ {
    last = "PATH=/opt/cbrun/bin; tail -c 1000000 ~/.codex/sessions/*/*/*/*-" thread ".jsonl 2>/dev/null" \
        " | grep -F '\"payload\":{\"type\":\"token_count\",\"info\":{' | tail -n 1"
    if ((last | getline total) > 0 && total != shown && total ~ /^\{.*\}$/) {
        shown = total
        print total
        fflush()
    }
    close(last)
}
