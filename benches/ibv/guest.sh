# shellcheck shell=sh
# Prints `NAME FIGURE` lines, in nanoseconds and bytes a second, with farside and perftest taking turns.
set -e
export FARSIDE_CONDUIT=ibv FARSIDE_SHARED_MEMORY=off
port=18515

# ours NAME SIZE SECONDS
ours() {
  farside bench "$1" --conduit ibv --sizes "$2" --seconds "$3" --format json >/tmp/ours 2>/tmp/log || { cat /tmp/log; exit 1; }
  sed "s/.*\"value\":\([^,}]*\).*/$1 \1/" /tmp/ours
}

# theirs COLUMN FACTOR TOOL ARGUMENT...: that column of the tool's result, times the factor.
theirs() {
  column=$1 factor=$2 port=$((port + 1))
  shift 2
  "$@" -F -x 1 -p $port >/dev/null 2>&1 &
  until netstat -ltn | grep -q ":$port "; do sleep 0.05; done
  "$@" -F -x 1 -p $port 127.0.0.1 >/tmp/theirs 2>&1 || { cat /tmp/theirs; exit 1; }
  wait
  awk -v name="$1" -v column="$column" -v factor="$factor" '$1 ~ /^[0-9]+$/ {printf "%s %.0f\n", name, $column * factor}' /tmp/theirs
}

for _ in $(seq "${rounds:?}"); do
  ours get-latency 8 1.2
  # The typical time, which is its median.
  theirs 5 1000 ib_read_lat -s 8 -n 10000
  ours put-bandwidth 1MiB 0.5
  # The average, in MiB a second.
  theirs 4 1048576 ib_write_bw -s 1048576 -n 24
done
