#!/bin/sh
# Runs a pool's script to its end at most once on this instance, however often Run Command delivers it.
set -eu

time_limit='@SECONDS@'
recipe='@RECIPE@'
# Named after the instance, so that an image baked from a member does not inherit its result.
run_dir="${MUSTER_STATE_DIR:-/var/lib/muster}/bootstrap-${AWS_SSM_INSTANCE_ID:-}"

# Run Command keeps only the start of what is printed, so the ending comes first, and then the end of the output.
fail() {
    echo "muster: bootstrap failed: $2"
    [ ! -f "$run_dir/output" ] || tail -c 4096 "$run_dir/output"
    exit "$1"
}

# Stands between timeout and the script. It shares the lock and records the result itself, so both still hold if
# this wrapper is killed while the script lives on. The script and its daemons get neither the lock nor our pipes.
# A script that was killed (129, 130, 137, 143) or asks for a reboot (194) has not ended, and is not recorded.
# shellcheck disable=SC2016
supervisor='
    trap "kill -s KILL -- -$PPID" TERM
    (exec >"$1/output" 2>&1 9>&- && umask "$2" && exec "$1/script")
    outcome=$?
    case $outcome in
        129 | 130 | 137 | 143 | 194) ;;
        *) echo "$outcome" >"$1/outcome" ;;
    esac
    exit "$outcome"
'

run_script() {
    base64 -d >"$run_dir/script" <<'END_OF_SCRIPT'
@SCRIPT@
END_OF_SCRIPT
    chmod u+x "$run_dir/script"
    started=$(date +%s)
    outcome=0
    timeout -k 5 "$time_limit" sh -c "$supervisor" sh "$run_dir" "$usual_umask" </dev/null >/dev/null 2>&1 || outcome=$?
    if [ "$outcome" = 137 ] && [ $(($(date +%s) - started)) -ge "$time_limit" ]; then
        outcome=timeout
        echo "$outcome" >"$run_dir/outcome"
    fi
}

for tool in base64 flock timeout; do
    command -v "$tool" >/dev/null || fail 127 "$tool is missing; add coreutils and util-linux to the image"
done

usual_umask=$(umask)
umask 077
mkdir -p "$run_dir"
exec 9>"$run_dir/lock"
flock 9

# The outcome of another recipe says nothing of this one.
if [ "$(cat "$run_dir/recipe" 2>/dev/null)" != "$recipe" ]; then
    rm -f "$run_dir/outcome"
    echo "$recipe" >"$run_dir/recipe"
fi

if [ -s "$run_dir/outcome" ]; then
    outcome=$(cat "$run_dir/outcome")
else
    run_script
fi

case $outcome in
    0) echo "muster: bootstrap succeeded; its output is in $run_dir/output" ;;
    194) exit 194 ;;
    timeout) fail 124 "timed out after ${time_limit}s" ;;
    *) fail "$outcome" "exit status $outcome" ;;
esac
