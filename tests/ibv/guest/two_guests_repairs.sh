# shellcheck shell=sh disable=SC2317 # `check`, which calls these functions, is in common.sh.
# Faults in mid-run that a job outlasts, or that it names; then two rails.

# during COMMAND...: the second guest runs it while the next check's `exactly-once` program is under way. The program
# stops a second after that, which it can do only once its traffic passes again.
during() {
  rm -f /tmp/stop
  once_putting act "$@"
}
act() {
  [ "$NODE" = 0 ] || "$@"
  meet
  sleep 1
  touch /tmp/stop
}
# An atomic's lost answer rightly fails a job, so these use the CPUs' atomics.
busy() { across exactly-once STOP_FILE=/tmp/stop FARSIDE_IBV_TIMEOUT=15 FARSIDE_IBV_ATOMICS=off "$@"; }

flap() { for _ in 1 2 3; do ip link set eth0 down; sleep 0.5; ip link set eth0 up; sleep 1.5; done; }
during flap
check "flaps lose and repeat nothing" 0 "outcome: ok|$([ "$NODE" = 0 ] || echo ' [1-9][0-9]* connections repaired')" busy

during ip link set eth0 mtu 1500
check "the MTU is lowered in mid-run" 0 'outcome: ok' busy
ip link set eth0 mtu 9000

# From here on, the control tree has a link of its own.
export root=198.51.100.1
during ip address flush dev eth0
check "an address that vanishes is named" 1 'outcome: IBV_NO_GID: port rxe0:1 of rank 1 (node1) lost its address' \
  busy FARSIDE_LINK_TIMEOUT=3
wait
ip address replace "192.0.2.$((NODE + 1))/24" dev eth0

rdma link add rxe1 type rxe netdev eth1
chmod 666 /dev/infiniband/*
check "large transfers over two rails" 0 'uses rxe.:1.* and rxe.:1|outcome: ok' across stripes FARSIDE_LOG=info FARSIDE_SEGMENT_SIZE=5M
check "the second link carried its share" 0 '' test "$(cat /sys/class/net/eth1/statistics/rx_bytes)" -gt 3000000

# A virtio link keeps the packets that it is sending when it goes down, and Soft-RoCE then cannot free their queue pair.
unplug() { tc qdisc add dev eth0 root netem loss 100%; sleep 0.3; ip link set eth0 down; }
during unplug
check "one of two rails dies" 0 "outcome: ok|$(on_first 'warning: going on without the rail.*rxe0:1')" busy
[ "$(grep -c warning /tmp/output)" = $((1 - NODE)) ] || check "the job warns once" 1 '' cat /tmp/output
[ "$NODE" = 0 ] || tc qdisc del dev eth0 root
ip link set eth0 up
rdma link delete rxe1
unset root
