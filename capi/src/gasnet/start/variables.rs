//! The `GASNET_*` variables that users set by habit. Each is weaker than the `FARSIDE_*` setting that it stands for.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use farside::raw::ExitPolicy;
use farside::{Builder, Job};

use crate::base::error::{Result, fault};
use crate::gasnet::objects::topology::SegmentLimit;
use crate::tools::{is_on, parse_int, parse_real, parse_yes_no, physical_memory, say, variable};

/// Those that `GASNET_VERBOSEENV` shows.
const KNOWN: [&str; 14] = [
    "GASNET_PSHM_NODES",
    "GASNET_MAX_SEGSIZE",
    "GASNET_SUPERNODE_MAXSIZE",
    "GASNET_SPAWNFN",
    "GASNET_CSPAWN_CMD",
    "GASNET_SSH_SERVERS",
    "GASNET_MASTERIP",
    "GASNET_WORKERIP",
    "GASNET_IBV_PORTS",
    "GASNET_USE_SRQ",
    "GASNET_RCV_THREAD",
    "GASNET_EXITTIMEOUT",
    "GASNET_BACKTRACE",
    "GASNET_FREEZE_ON_ERROR",
];

const YES_OR_NO: &str = "yes or no";

pub struct Variables {
    /// How many ranks to start on this host.
    pub local_ranks: Option<usize>,
    pub segment_limit: Option<SegmentLimit>,
    pub wants_receive_thread: bool,
    settings: Vec<(&'static str, String)>,
    is_verbose: bool,
}

impl Variables {
    /// `own_limit` is the program's default for `GASNET_MAX_SEGSIZE`.
    pub fn read(own_limit: Option<String>) -> Result<Variables> {
        const SIZE: &str = "a size such as 4GB/P or 0.85/H";
        let parse_limit = |text: &str| segment_limit(text, physical_memory());
        let own_limit = own_limit.map(|text| {
            parse_limit(&text).ok_or_else(|| fault!(BadSetting, "gasnet_max_segsize_str accepts {SIZE}, not {text:?}"))
        });
        let interface = match read("GASNET_WORKERIP", "an IPv4 subnet such as 192.168.0.0", subnet)? {
            None => read("GASNET_MASTERIP", "an address that this host has a route to", address_towards)?,
            subnet => subnet,
        };
        let switch = |text: &str| parse_yes_no(text).map(|yes| if yes { "on" } else { "off" }.to_owned());
        let srq =
            |text: &str| if text.parse::<i64>().is_ok_and(|n| n < 0) { Some("auto".into()) } else { switch(text) };
        let most_neighbours = read("GASNET_SUPERNODE_MAXSIZE", "a whole number", |text| text.parse().ok())?;
        let settings = [
            (
                "FARSIDE_NEIGHBOURHOOD_SIZE",
                most_neighbours.filter(|&most: &usize| most > 0).map(|most| most.to_string()),
            ),
            ("FARSIDE_UDP_INTERFACE", interface),
            ("FARSIDE_IBV_PORTS", variable("GASNET_IBV_PORTS").map(|text| ports(&text))),
            ("FARSIDE_IBV_SRQ", read("GASNET_USE_SRQ", "yes, no or -1", srq)?),
            ("FARSIDE_BACKTRACE", read("GASNET_BACKTRACE", YES_OR_NO, switch)?),
            ("FARSIDE_FREEZE", read("GASNET_FREEZE_ON_ERROR", YES_OR_NO, switch)?),
        ];
        Ok(Variables {
            local_ranks: read("GASNET_PSHM_NODES", "a number of ranks", parse_count)?,
            segment_limit: read("GASNET_MAX_SEGSIZE", SIZE, parse_limit)?.or(own_limit.transpose()?),
            wants_receive_thread: read("GASNET_RCV_THREAD", YES_OR_NO, parse_yes_no)?.unwrap_or(false),
            settings: settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            is_verbose: is_on("GASNET_VERBOSEENV"),
        })
    }

    /// A builder with these variables, and the conduit that the program was compiled for, as its defaults. A program
    /// for smp keeps `auto`, which is smp wherever that works.
    pub fn suggest(&self, conduit: &str) -> Builder {
        let builder = Builder::new().suggest("FARSIDE_CONDUIT", if conduit == "smp" { "auto" } else { conduit });
        self.settings.iter().fold(builder, |builder, (name, value)| builder.suggest(*name, value))
    }

    /// The policy for a program that was compiled for `conduit`, whose defaults in GASNet it has.
    pub fn exit_policy(conduit: &str) -> Result<ExitPolicy> {
        let seconds = |suffix: &str| {
            let parse = |text: &str| Duration::try_from_secs_f64(parse_real(text)?).ok();
            read(&format!("GASNET_EXITTIMEOUT{suffix}"), "seconds", parse)
        };
        let [least, each, most] = if conduit == "ibv" { [2000, 250, 480_000] } else { [1000, 100, 5000] };
        let part = |suffix, default| seconds(suffix).map(|given| given.unwrap_or(Duration::from_millis(default)));
        let (least, each, most) = (part("_MIN", least)?, part("_FACTOR", each)?, part("_MAX", most)?);
        Ok(match seconds("")? {
            Some(grace) => ExitPolicy::new().grace(grace),
            None => ExitPolicy::new().grace(least).grace_per_rank(each, most),
        })
    }

    /// Shows the variables if that was asked for, and warns of those that cannot be obeyed.
    pub fn report(&self, job: &Job, has_receive_thread: bool) {
        let mut lines = Vec::new();
        if self.is_verbose {
            lines
                .extend(KNOWN.map(|name| format!("{name} = {}", variable(name).unwrap_or_else(|| "(not set)".into()))));
            lines.push(format!("the conduit is {}", job.conduit()));
        }
        if self.wants_receive_thread && !has_receive_thread {
            lines.push("warning: GASNET_RCV_THREAD needs a program that was built for threads, or for ibv".into());
        }
        lines.extend(crate::base::sanitizer::warning().map(Into::into));
        lines.iter().filter(|_| job.rank() == 0).for_each(say);
    }
}

fn read<T>(name: &str, accepts: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(text) = variable(name) else { return Ok(None) };
    // There is no job yet to print it once, but every rank has the same environment.
    let is_first =
        ["FARSIDE_RANK", "PMI_RANK", "PMIX_RANK"].into_iter().find_map(variable).is_none_or(|rank| rank == "0");
    parse(&text)
        .map(Some)
        .ok_or_else(|| fault!(BadSetting, "{name} accepts {accepts}, not {text:?}").reported(!is_first))
}

/// Respells `mlx5_0:1,2+mlx5_1` as `mlx5_0:1,mlx5_0:2,mlx5_1`.
fn ports(text: &str) -> String {
    let ports = text.split('+').map(str::trim).flat_map(|device| match device.split_once(':') {
        Some((name, numbers)) => numbers.split(',').map(|number| format!("{name}:{}", number.trim())).collect(),
        None => vec![device.to_owned()],
    });
    ports.collect::<Vec<_>>().join(",")
}

/// The zeroes at the end of an address are the part that hosts differ in.
fn subnet(text: &str) -> Option<String> {
    let address: Ipv4Addr = text.parse().ok()?;
    Some(format!("{address}/{}", 32 - address.to_bits().trailing_zeros() / 8 * 8))
}

/// This host's address on the route to another. Connecting a UDP socket sends nothing.
fn address_towards(host: &str) -> Option<String> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((host, 9)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip().to_string())
}

const MOST_RANKS: usize = 1 << 20;

pub fn parse_count(text: &str) -> Option<usize> {
    text.parse().ok().filter(|count| (1..=MOST_RANKS).contains(count))
}

/// A size with a unit, or a fraction of `memory`; then `/P` for each process, which is the default, or `/H` for a host.
fn segment_limit(text: &str, memory: u64) -> Option<SegmentLimit> {
    let text = text.to_ascii_uppercase();
    let (size, scope) = text.split_once('/').unwrap_or((&text, "P"));
    let bytes = match size.trim().parse::<f64>() {
        Ok(fraction @ ..=1.0) => (fraction * memory as f64) as i64,
        _ => parse_int(size, 1)?,
    };
    let bytes = usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)?;
    match scope.trim() {
        "P" | "" => Some(SegmentLimit::PerProcess(bytes)),
        "H" => Some(SegmentLimit::PerHost(bytes)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::SegmentLimit::{PerHost, PerProcess};
    use super::*;

    #[test]
    fn segment_limits_are_sizes_or_fractions_for_a_process_or_a_host() {
        for (text, limit) in [
            ("4GB/P", Some(PerProcess(4 << 30))),
            ("128.0MB/P", Some(PerProcess(128 << 20))),
            ("64 m", Some(PerProcess(64 << 20))),
            ("8192", Some(PerProcess(8192))),
            ("0.5/H", Some(PerHost(500))),
            ("1 / h", Some(PerHost(1000))),
            ("0", None),
            ("-1GB", None),
            ("4 bananas", None),
            ("4GB/X", None),
        ] {
            assert_eq!(segment_limit(text, 1000), limit, "{text}");
        }
    }

    #[test]
    fn a_workers_subnet_ends_where_its_zeroes_begin() {
        let subnets = ["192.168.0.0", "10.0.7.0", "127.0.0.1", "eth0"].map(subnet);
        assert_eq!(
            subnets.each_ref().map(Option::as_deref),
            [Some("192.168.0.0/16"), Some("10.0.7.0/24"), Some("127.0.0.1/32"), None]
        );
    }

    #[test]
    fn each_port_gets_its_device() {
        assert_eq!(ports("mlx5_0:1,2+mlx5_1"), "mlx5_0:1,mlx5_0:2,mlx5_1");
    }
}
