//! What Linux says of this process.

/// The number after `name` in a file of `/proc/self`. Amounts of memory are in KiB.
pub fn field(file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).expect("/proc is mounted");
    text.lines().find_map(|line| number_after(line, name)).expect(name)
}

pub fn number_after(line: &str, name: &str) -> Option<u64> {
    line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()
}
