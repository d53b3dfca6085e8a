# shellcheck shell=sh
# The conformance suite in one guest, with every byte between ranks going through Soft-RoCE.

check "conformance" 0 'test result: ok. [1-9]' \
  env FARSIDE_SHARED_MEMORY=off FARSIDE_IBV_SRQ=on conformance --skip stand_in:: --test-threads=1
check "five ranks with two connections each way" 0 'test result: ok. [1-9]' \
  env FARSIDE_SHARED_MEMORY=off FARSIDE_IBV_CONNECTIONS=2 CONFORMANCE_FIVE_RANKS=1 conformance --test-threads=1 \
  model:: atomics::a_word_hit functions::quiesce_applies messages::finalize transfers::a_copy collectives::every_collective
check_readiness
