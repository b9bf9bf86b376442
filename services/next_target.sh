#!/usr/bin/env bash
# For an observing script: blocks until TARGET is done, then ends its sequence.
# Usage: next_target.sh TARGET [--config FILE]
set -u
target=$1
shift

paco-stream status --wait-until-done --target "$target" --timeout 10800 "$@"
case $? in
0) echo "$target: goal reached" ;;
3) echo "$target: more time would add little" ;;
4) echo "$target: goal out of reach" ;;
5) echo "$target: the sequence has ended already"; exit 0 ;;
*) echo "$target: no verdict, so keep to the schedule" >&2; exit 1 ;;
esac

# Take the calibration frames that the verdict lists here, before the sequence ends.
paco-stream finish --no-wait "$@"
