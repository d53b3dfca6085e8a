# shellcheck shell=sh
# What a guest runs before its scripts. They go on after a failed check, and it exits with the count of those.

export FARSIDE_CONDUIT=ibv FARSIDE_SEGMENT_SIZE=8M
failures=0
port=20000

# check WHAT STATUS PATTERNS COMMAND...: the command exits with STATUS, and prints each of the |-separated patterns.
check() {
  what=$1 expected=$2 patterns=$3 start=$(date +%s)
  shift 3
  "$@" >/tmp/output 2>&1
  status=$?
  missing=$(echo "$patterns" | tr '|' '\n' | while read -r pattern; do
    [ -z "$pattern" ] || grep -q -e "$pattern" /tmp/output || echo "$pattern"
  done)
  if [ "$status" = "$expected" ] && [ -z "$missing" ]; then
    echo "ok      $what ($(($(date +%s) - start)) s)"
  else
    echo "FAILED  $what: status $status; missing: $missing"
    tail -n 60 /tmp/output
    failures=$((failures + 1))
  fi
}

# job PROGRAM [NAME=VALUE...]: two ranks of a program from programs.rs in this guest, with shared memory off.
job() {
  program=$1
  shift
  env FARSIDE_TEST_IBV="$program" FARSIDE_SHARED_MEMORY=off "$@" timeout 120 farside run -n 2 ranks --exact rank --nocapture
}

# across PROGRAM [NAME=VALUE...]: this guest's rank of a job with one in each guest.
across() {
  program=$1 port=$((port + 1))
  shift
  meet
  env FARSIDE_TEST_IBV="$program" FARSIDE_RANK="$NODE" FARSIDE_SIZE=2 FARSIDE_ROOT="${root:-192.0.2.1}:$port" FARSIDE_JOB_KEY=key \
    "$@" timeout 120 ranks --exact rank --nocapture
}

# once_putting COMMAND...: runs it in the background when the next check's `endless` program is under way.
once_putting() {
  : >/tmp/output
  (until grep -q putting /tmp/output; do sleep 0.2; done; "$@") &
}

# Credits mean that the device has not had to say "receiver not ready" since the last call.
not_ready=0
count_not_ready() { not_ready=$(cat /sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err); }
check_readiness() {
  before=$not_ready
  count_not_ready
  check "every receiver was ready" 0 '^0$' echo $((not_ready - before))
}
