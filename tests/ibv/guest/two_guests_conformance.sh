# shellcheck shell=sh
# The conformance suite with each job's ranks in two guests; then, under loss, each kind of work request.

# conform PORT [FILTER...], without the tests of sheer volume. They are about the sender's own state, which one guest
# covers, and here they would take as long as all the others.
conform() {
  first=$1
  shift
  meet
  env FARSIDE_TEST_HOSTS="$NODE/2@192.0.2.1:$first" conformance --skip stand_in:: --test-threads=1 "$@" \
    --skip threads:: --skip a_scope_drains --skip every_way_of_waiting
}

# Soft-RoCE reads 7 retries as no limit, so a guest that has to wait for a CPU does not count as unreachable.
export FARSIDE_IBV_RETRIES=7
# The checks before this one break links on purpose, and "receiver not ready" is not counted against them.
count_not_ready
check "conformance" 0 'test result: ok. [1-9]' conform 21000
meet
check_readiness
tc qdisc add dev eth0 root netem loss 1%
# A lost last packet costs a whole timeout, so it is short.
export FARSIDE_IBV_TIMEOUT=13
check "conformance at 1% loss" 0 'test result: ok. [1-9]' \
  conform 22000 transfers:: messages:: --skip all_to_all_flood atomics::a_word_hit atomics::a_small_domain
check "packets were lost" 0 'dropped [1-9]' tc -s qdisc show dev eth0
meet
check_readiness
