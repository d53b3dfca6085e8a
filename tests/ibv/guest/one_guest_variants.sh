# shellcheck shell=sh
# Messages without a shared receive queue, which nothing else uses; ranks that are killed or paused at random; and
# restricted environments.

check "messages on the connections' own receive queues" 0 'test result: ok. [1-9]' \
  env FARSIDE_SHARED_MEMORY=off FARSIDE_IBV_SRQ=off conformance --skip stand_in:: --test-threads=1 messages:: functions::
check_readiness
check "seeded faults" 0 'test result: ok. [1-9]' env -u FARSIDE_CONDUIT -u FARSIDE_SEGMENT_SIZE \
  FARSIDE_TEST_CONDUIT=ibv FARSIDE_TEST_SLOWNESS=6 FARSIDE_TEST_SEEDS=12..21 faults
check "restricted environments" 0 'test result: ok. [1-9]' \
  env FARSIDE_TEST_CONDUIT="ibv smp udp" environments --test-threads=1 on_each_conduit
# A rank that is stopped, or short of locked memory, may run out of receives.
count_not_ready
