# shellcheck shell=sh
# What only two hosts show: the choice of conduit, and faults on the path between them.

# Rank 0 prints the diagnosis, and both ranks the error's one line.
on_first() { [ "$NODE" = 1 ] || echo "$1"; }

# drop MATCH...: this guest's RoCE packets that also match are lost; other traffic passes.
drop() {
  tc qdisc add dev eth0 root handle 1: prio
  tc qdisc add dev eth0 parent 1:3 netem loss 100%
  tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 17 0xff match ip dport 4791 0xffff "$@" flowid 1:3
}
restore() { meet; tc qdisc del dev eth0 root; }

check "auto takes ibv, with a shared receive queue in one guest only" 0 'uses rxe0:1.*192.0.2.*RoCE v2|outcome: ok' \
  across exercise FARSIDE_CONDUIT=auto FARSIDE_LOG=info FARSIDE_IBV_SRQ="$NODE"

[ "$NODE" = 0 ] || mv /dev/infiniband /dev/hidden
check "one guest's fault fails both" 1 'outcome: IBV_NO_DEVICE_NODE.*on rank 1 (node1)' across nothing
check "auto falls back to udp" 0 "outcome: ok|$(on_first 'warning.*IBV_NO_DEVICE_NODE')" across brief FARSIDE_CONDUIT=auto
[ "$NODE" = 0 ] || mv /dev/hidden /dev/infiniband

drop
check "with IPv4 blocked, link-local IPv6 is taken" 0 'uses rxe0:1  GID . = fe80|outcome: ok' across brief FARSIDE_LOG=info
echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6
check "a blocked path" 1 "outcome: IBV_UNREACHABLE|$(on_first 'from rank 0 (node0)|to   rank 1 (node1).*192.0.2.2|4791')" \
  across nothing
restore

# The bit for 4,096 in the IP length.
drop match u16 0x1000 0x1000 at 2
check "a path that drops full packets" 1 "outcome: IBV_PATH_MTU|$(on_first FARSIDE_IBV_MTU=1024)" across nothing
check "its fix" 0 'outcome: ok' across brief FARSIDE_IBV_MTU=1024
restore

[ "$NODE" = 1 ] || once_putting drop
check "a path that fails in mid-run" 1 'outcome: IBV_UNREACHABLE: rank 0 (node0) gets no answer over RDMA from rank 1 (node1)' \
  across endless FARSIDE_IBV_TIMEOUT=15 FARSIDE_LINK_TIMEOUT=4
meet
[ "$NODE" = 1 ] || tc qdisc del dev eth0 root
