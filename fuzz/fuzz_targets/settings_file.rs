//! Offers any text as the file that `FARSIDE_CONFIG` names.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| farside::tools::fuzz::settings_file(input));
