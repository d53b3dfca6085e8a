//! Settings' names, defaults and values, and what settings files give.

use serde_json::Value;

use crate::facts::{Facts, hold};
use crate::farside;

const SWITCH: &[&str] = &["on", "off", "1", "0", "yes", "no", "true", "FALSE"];

/// Each form of each setting's value, and the ends of its range.
const VALUES: &[(&str, &[&str])] = &[
    ("CONDUIT", &["auto", "smp", "udp", "ibv", "UDP"]),
    ("SEGMENT_SIZE", &["auto", "1M"]),
    ("SHARED_MEMORY", SWITCH),
    ("LOG", &["off", "error", "warn", "info", "debug"]),
    ("STATS", SWITCH),
    ("RANK", &["0", "16777215"]),
    ("SIZE", &["1", "16777216"]),
    ("ROOT", &["localhost:7000", "[::1]:7000", "localhost,127.0.0.1:7000", "@name"]),
    ("JOB_KEY", &["any text"]),
    ("JOIN_TIMEOUT", &["0.5", "86400", "90s"]),
    ("NEIGHBOURHOOD_SIZE", &["auto", "1", "4096"]),
    ("PMIX_LIBRARY", &["/nonexistent/libpmix.so"]),
    ("GRACE", &["0", "0.5", "600"]),
    ("SSH", &["ssh -p 2222"]),
    ("SRUN", &["off", "srun --quiet"]),
    ("REMOTE_PATH", &["farside", "/opt/bin/farside"]),
    ("HOST_TIMEOUT", &["0.5", "3600"]),
    ("STALL_WARN", &["0.5", "never"]),
    ("STALL_ABORT", &["600", "never"]),
    ("LINK_TIMEOUT", &["2", "86400", "never"]),
    ("BACKTRACE", SWITCH),
    ("FREEZE", SWITCH),
    ("TRACE", &["trace.json"]),
    ("TRACE_SIZE", &["4KiB", "1GiB"]),
    ("IBV_PORTS", &["auto", "mlx5_0:1,mlx5_1"]),
    ("IBV_SRQ", &["auto", "on", "off"]),
    ("IBV_GID_INDEX", &["auto", "0", "255"]),
    ("IBV_MTU", &["auto", "256", "512", "1024", "2048", "4096"]),
    ("IBV_SERVICE_LEVEL", &["0", "15"]),
    ("IBV_TRAFFIC_CLASS", &["0", "255"]),
    ("IBV_PKEY", &["auto", "0x8001", "0xffff"]),
    ("IBV_TIMEOUT", &["1", "31"]),
    ("IBV_RETRIES", &["0", "7"]),
    ("IBV_FENCE_PUTS", &["auto", "on", "off"]),
    ("IBV_ATOMICS", SWITCH),
    ("IBV_MESSAGE_SIZE", &["512", "1MiB"]),
    ("IBV_SEND_DEPTH", &["2", "16384"]),
    ("IBV_CREDITS", &["1", "1000"]),
    ("IBV_SPARE_BUFFERS", &["0", "1000000"]),
    ("IBV_BOUNCE_BUFFERS", &["1", "65536"]),
    ("IBV_INLINE_SIZE", &["0", "256"]),
    ("IBV_ZERO_COPY_SIZE", &["4KiB", "1GiB"]),
    ("IBV_LIBRARY", &["libnone.so", "/nonexistent/libibverbs.so"]),
    ("UDP_INTERFACE", &["auto", "lo", "lo,127.0.0.0/8,::1/128"]),
    ("UDP_PORTS", &["auto", "50000", "50000-50127"]),
    ("UDP_TIMEOUT", &["0.5", "never"]),
    ("UDP_BUFFER", &["64K", "512M"]),
    ("UDP_OFFLOAD", SWITCH),
];

const FILES: &[&[u8]] = &[
    b"",
    b"# site.conf\nFARSIDE_CONDUIT=udp\nexport FARSIDE_SEGMENT_SIZE=\"1.5 MB\"\n",
    b"\xef\xbb\xbfFARSIDE_CONDUIT=udp\r\n\r\nFARSIDE_LOG=info\r\n",
    b"# note\r\rFARSIDE_CONDUIT=udp\rFARSIDE_LOG=info",
    b"\n\t FARSIDE_SSH\t= ssh -p 2222  # it's $5 f\xfcr uns\n",
    b"export\tFARSIDE_SSH='ssh $x # y' # why\nFARSIDE_SRUN=\"it's\"#why\nFARSIDE_REMOTE_PATH=/x#y/f\xc3\xbcr=1\n",
    b"FARSIDE_LOG=info\nFARSIDE_LOG=info\nFARSIDE_CONDUIT=\nFARSIDE_STATS=''\n",
    b"FARSIDE_UNKNOWN=1\nOTHER=2\nFARSIDE_LOG=info\n",
    b"FARSIDE_JOB_KEY=secret\n",
];

/// Each is whole pages of any size, so that none is rounded.
const SIZES: [&str; 9] = ["65536", "64k", "64 KiB", "2M", "2mib", "1.5M", "8192KB", "8.192 MB", "0.125G"];

#[test]
fn settings_keep_their_names_defaults_and_values() {
    let defaults = info(b"");
    let default = |(name, setting): (&String, &Value)| format!("{name} defaults to {}", setting["default"]);
    let mut facts: Facts = defaults["settings"].as_object().unwrap().iter().map(default).collect();
    for turn in 0..VALUES.iter().map(|(_, values)| values.len()).max().unwrap() {
        let line = |(name, values): &(&str, &[&str])| Some(format!("FARSIDE_{name}={}\n", values.get(turn)?));
        let report = info(String::from_iter(VALUES.iter().filter_map(line)).as_bytes());
        assert!(report["error"].is_null(), "a released value is refused: {:#}", report["error"]);
        facts.extend(from_file(&report).into_iter().map(|setting| format!("{setting} is accepted")));
    }
    for size in SIZES {
        let report = info(format!("FARSIDE_SEGMENT_SIZE={size}").as_bytes());
        facts.insert(format!("a size of {size} is {} bytes", report["limits"]["segment_bytes"]));
    }
    hold("settings", facts);
}

#[test]
fn settings_files_keep_their_meaning() {
    let fact = |text: &&[u8]| {
        let report = info(text);
        format!(
            "\"{}\" gives [{}] and the error {}",
            text.escape_ascii(),
            from_file(&report).join(", "),
            report["error"]
        )
    };
    hold("settings_files", FILES.iter().map(fact).collect());
}

/// What `farside info` reports with this settings file.
fn info(text: &[u8]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("site.conf"), text).unwrap();
    let output = farside("info --json").current_dir(&folder).env("FARSIDE_CONFIG", "site.conf").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn from_file(report: &Value) -> Vec<String> {
    let settings = report["settings"].as_object().unwrap().iter();
    let given = settings.filter(|(_, setting)| setting["origin"].as_str().unwrap().starts_with("site.conf:"));
    Vec::from_iter(Facts::from_iter(given.map(|(name, setting)| format!("{name}={}", setting["value"]))))
}
