//! Feeds the udp decoder and state machine datagrams that no rank would send, with and without the job's token.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| farside::tools::fuzz::udp_datagrams(input));
