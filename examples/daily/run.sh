#!/usr/bin/env bash
# Usage: run.sh ROOT [PORT]
# Trains day 1, serves it, trains day 2 from day 1, and shows that the same server now has day 2.
# ROOT is a new folder, or s3://BUCKET/PATH. It needs easgd, curl, and pyarrow in $PYTHON.
set -euo pipefail
here=$(dirname "$0")
root=$1
server=http://127.0.0.1:${2:-8080}
rows='[{"user": "u7", "item": 42, "history": [3, 9], "price": 20},
       {"user": "u7", "item": 150, "history": [], "price": 20}]'

# The last hour of each day is held out.
train_day() {
  local clicks=$root/clicks/day=$1
  "${PYTHON:-python3}" "$here/write_day.py" "$clicks" "$1"
  easgd train "$here/job.yaml" --ps 2 --workers 2 --run-dir "$root/runs/day-$1" \
    --set "data.train=$clicks/hour=[0-2]" --set "data.eval=$clicks/hour=3" "${@:2}"
}

ask_once_serving() {
  until curl -sf "$server/model" | grep -q "$1/model"; do
    kill -0 "$serving"
    sleep 0.2
  done
  echo "$1 answers: $(curl -sf "$server/predict" -d "$rows")"
}

train_day 1
easgd serve "$root/runs" --port "${server##*:}" &
serving=$!
trap 'kill "$serving"' EXIT
ask_once_serving day-1

train_day 2 --set "train.init_from=$root/runs/day-1"
ask_once_serving day-2

easgd predict "$root/runs/day-2" "$root/clicks/day=2/hour=3" --keep request | sed -n 1,3p
