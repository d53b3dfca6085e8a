//! Lets the fuzzer choose what the network between honest udp ranks loses, repeats and delays.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| farside::tools::fuzz::udp_network(input));
