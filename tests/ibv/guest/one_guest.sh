# shellcheck shell=sh disable=SC2317 # `check`, which calls these functions, is in common.sh.
# Programs, the benchmark and the doctor on a healthy device; then each fault that the real stack can be given.
# It leaves the guest without a device, so it comes last.

for program in exercise flood remap fork restart; do
  check "$program" 0 'outcome: ok' job $program
done
check "a slow exit handler" 0 'saved 42' job slow-exit
check "an error behind slow destructors" 9 'Error: no input' job slow-error
check "atomics of an owner, a neighbour and remote ranks" 0 'outcome: ok' env FARSIDE_TEST_IBV=atomics \
  FARSIDE_NEIGHBOURHOOD_SIZE=2 timeout 120 farside run -n 4 ranks --exact rank --nocapture
check "bench" 0 '"put-latency".*"ibv"|"get-bandwidth"|"am-latency"' \
  farside bench put-latency get-bandwidth am-latency --conduit ibv --sizes 8,4KiB --seconds 0.05 --format json
check "doctor" 0 'libibverbs.so.1.[0-9]|librxe-rdmav|kernel driver  *rxe|GID . = 192.0.2.1 (RoCE v2)|srq  *yes|xrc  *no|atomics  *yes|paging  *no|packet count  *yes|write and read passed|ibv across hosts' \
  farside doctor
check_readiness

# fault CODE PATTERNS [NAME=VALUE...]: a job fails with the code, and prints its diagnosis once.
fault() {
  code=$1 patterns=$2
  shift 2
  check "$code" 1 "^farside: error $code: .* on ranks 0-1 (node0)|fix: |$patterns" job nothing "$@"
  [ "$(grep -c "^farside: error" /tmp/output)" = 1 ] || check "$code is printed once" 1 '' cat /tmp/output
}

# as_user KIBIBYTES PROGRAM [NAME=VALUE...]: a job without root's exemptions, under a limit on locked memory.
as_user() {
  limit=$1 program=$2
  shift 2
  su user -c "ulimit -l $limit; FARSIDE_TEST_IBV=$program FARSIDE_SHARED_MEMORY=off $* \
    /usr/local/bin/farside run -n 2 /usr/local/bin/ranks --exact rank --nocapture"
}

fault IBV_NO_SUCH_PORT 'rxe0:1  Ethernet  *ACTIVE' FARSIDE_IBV_PORTS=mlx5_0:1

check "IBV_MEMLOCK for buffers" 1 'error IBV_MEMLOCK|needs at least 1.* MiB|limit is 64.0 KiB|ulimit -l' as_user 64 nothing
check "IBV_MEMLOCK for a segment" 1 'error IBV_MEMLOCK|8.0 MiB|ulimit -l' as_user 8192 nothing FARSIDE_SEGMENT_SIZE=64M
check "an unset segment size shrinks to the limit" 0 'warning|outcome: ok' as_user 8192 exercise FARSIDE_SEGMENT_SIZE=auto

chmod 600 /dev/infiniband/uverbs0
check IBV_PERMISSION 1 'error IBV_PERMISSION|user 1000 .*/dev/infiniband/uverbs0 (mode 600' as_user 8192 nothing
chmod 666 /dev/infiniband/uverbs0

mv /dev/infiniband /dev/hidden
fault IBV_NO_DEVICE_NODE 'rxe0  /dev/infiniband/uverbs0 does not exist'
check "the doctor fails too" 1 'unusable  IBV_NO_DEVICE_NODE' farside doctor
mv /dev/hidden /dev/infiniband

libraries=/usr/lib/x86_64-linux-gnu
mv /etc/libibverbs.d/rxe.driver /tmp
fault IBV_NO_PROVIDER 'rxe0  kernel driver rxe|installed: rxe; enabled.*none|ibverbs-providers'
mv /tmp/rxe.driver /etc/libibverbs.d

mkdir /tmp/hidden
mv $libraries/libibverbs.so.1.* /tmp/hidden
fault IBV_NO_LIBRARY libibverbs1
check "the same binary runs without the library" 0 'outcome: ok' job brief FARSIDE_CONDUIT=smp FARSIDE_SHARED_MEMORY=on
mv /tmp/hidden/* $libraries

ip address flush dev eth0
fault IBV_NO_GID 'ip address add .* dev eth0'
ip address add 192.0.2.1/24 dev eth0

once_putting ip link set eth0 down
check "a port that goes down in mid-run" 1 'error IBV_PORT_DOWN: port rxe0:1 of rank [01] (node0) went down|DOWN  interface eth0 is down' \
  job endless FARSIDE_IBV_TIMEOUT=15 FARSIDE_LINK_TIMEOUT=2
fault IBV_PORT_DOWN 'rxe0:1  Ethernet  *DOWN  interface eth0 is down|ip link set eth0 up'

rdma link delete rxe0
fault IBV_NO_DEVICE 'lists no device'

rmmod rdma_rxe ib_uverbs
fault IBV_NO_KERNEL_SUPPORT 'modprobe ib_uverbs'
