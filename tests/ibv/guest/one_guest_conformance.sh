# shellcheck shell=sh
# The conformance suite in one guest, with every byte between ranks going through Soft-RoCE.

check "conformance" 0 'test result: ok. [1-9]' \
  env FARSIDE_SHARED_MEMORY=off FARSIDE_IBV_SRQ=on conformance --skip stand_in:: --test-threads=1
check_readiness
