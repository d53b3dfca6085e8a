# shellcheck shell=sh
# Runs `program` in both guests, while the second takes its link down `flaps` times. Each flap waits for traffic to flow
# again, so that it strikes requests under way.

if [ "${program:?}" = bare ]; then
  bare-rank "192.0.2.$((2 - NODE))" >/tmp/output 2>&1 &
else
  # An atomic's lost answer rightly fails a job, so it uses the CPUs' atomics.
  FARSIDE_CONDUIT=ibv FARSIDE_IBV_ATOMICS=off FARSIDE_SEGMENT_SIZE=2M STOP_FILE=/tmp/stop FARSIDE_RANK="$NODE" \
    FARSIDE_SIZE=2 FARSIDE_ROOT=192.0.2.1:20000 FARSIDE_JOB_KEY=key farside-rank >/tmp/output 2>&1 &
fi
rank=$!

received() { cat /sys/class/net/eth0/statistics/rx_bytes; }
await_traffic() {
  enough=$(($(received) + 1000000)) deadline=$(($(date +%s) + 60))
  while [ "$(received)" -lt $enough ]; do
    [ "$(date +%s)" -lt $deadline ] || return 1
    sleep 0.1
  done
}

if [ "$NODE" = 1 ]; then
  count=0 start=$(date +%s)
  while await_traffic && [ $count -lt "${flaps:?}" ]; do
    ip link set eth0 down
    sleep 1
    ip link set eth0 up
    count=$((count + 1))
  done
  echo "$count flaps in $(($(date +%s) - start)) s"
fi
meet
touch /tmp/stop
wait $rank
status=$?
grep -v putting /tmp/output | sed 's/[0-9]* bytes succeeded with [0-9]*/many bytes succeeded with fewer/' | sort | uniq -c
[ $status = 0 ] && { [ "$NODE" = 0 ] || [ "$count" = "$flaps" ]; }
