//! Offers any text as a host file, a `--hosts` list, and a batch system's variables.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| farside::tools::fuzz::host_list(input));
