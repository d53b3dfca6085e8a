# shellcheck shell=sh
# Prints `rails=COUNT FIGURE` lines: the bytes a second of large puts between two guests, whose links are so slow that
# their CPUs keep up with both.
set -e
export FARSIDE_RANK="$NODE" FARSIDE_SIZE=2 FARSIDE_JOB_KEY=key
port=20000

rdma link add rxe1 type rxe netdev eth1
for link in eth0 eth1; do tc qdisc add dev $link root netem rate 24mbit; done

for _ in $(seq "${rounds:?}"); do
  for rails in 1 2; do
    port=$((port + 1))
    meet
    FARSIDE_ROOT=192.0.2.1:$port FARSIDE_IBV_RAILS=$rails farside bench put-bandwidth --conduit ibv --sizes 512KiB \
      --seconds 0.5 --format json >/tmp/figure 2>/tmp/log || { cat /tmp/log; exit 1; }
    sed "s/.*\"value\":\([^,}]*\).*/rails=$rails \1/" /tmp/figure
  done
done
