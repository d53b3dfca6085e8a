//! The udp conduit's part of the table of settings.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;

use super::{About, Entry, Setting, parse};

pub(super) const ALL: &[&dyn Entry] = &[&INTERFACE, &PORTS, &TIMEOUT, &BUFFER, &OFFLOAD];

/// One entry of `FARSIDE_UDP_INTERFACE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    Name(String),
    Subnet(IpNet),
}

/// Empty for `auto`.
pub(crate) const INTERFACE: Setting<Vec<Selector>> = Setting {
    about: About {
        name: "FARSIDE_UDP_INTERFACE",
        default: "auto",
        accepts: "auto, or interfaces and subnets such as eth1,10.1.0.0/16,fd00::/8",
        meaning: "The addresses that udp may use between hosts, best first. A host follows its lowest rank. `auto` \
                  tries them all, and takes the fastest that other hosts reach.",
    },
    parse: |text| {
        let list = parse::auto_or(text, |text| text.split(',').map(|entry| selector(entry.trim())).collect());
        list.map(Option::unwrap_or_default)
    },
};

fn selector(text: &str) -> Option<Selector> {
    if let Ok(subnet) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        return Some(Selector::Subnet(subnet));
    }
    let valid = (1..libc::IFNAMSIZ).contains(&text.len()) && !text.contains(|c: char| c == '/' || c.is_whitespace());
    valid.then(|| Selector::Name(text.to_owned()))
}

pub(crate) const PORTS: Setting<Option<RangeInclusive<u16>>> = Setting {
    about: About {
        name: "FARSIDE_UDP_PORTS",
        default: "auto",
        accepts: "auto, a port, or a range such as 50000-50127",
        meaning: "The ports that udp may listen on; each rank on a host needs one. `auto` lets the kernel choose.",
    },
    parse: |text| {
        parse::auto_or(text, |text| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let first = parse::number(first.trim(), 1..=u16::MAX)?;
            Some(first..=parse::number(last.trim(), first..=u16::MAX)?)
        })
    },
};

pub(crate) const TIMEOUT: Setting<Option<Duration>> = Setting {
    about: About {
        name: "FARSIDE_UDP_TIMEOUT",
        default: "120",
        accepts: "seconds above 0, or never",
        meaning: "How long a peer may leave datagrams unanswered before the job fails. A rank that computes still \
                  answers; one that a debugger has stopped does not.",
    },
    parse: parse::seconds_or_never,
};

pub(crate) const BUFFER: Setting<usize> = Setting {
    about: About {
        name: "FARSIDE_UDP_BUFFER",
        default: "4M",
        accepts: "a size from 64K to 512M",
        meaning: "The socket buffers to ask for. The kernel grants at most `net.core.rmem_max` and `wmem_max`, and \
                  senders keep within what it granted.",
    },
    parse: |text| parse::size(text).filter(|bytes| (64 << 10..=512 << 20).contains(bytes)).map(|bytes| bytes as usize),
};

pub(crate) const OFFLOAD: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_UDP_OFFLOAD",
        default: "on",
        accepts: "on or off",
        meaning: "Whether udp uses GSO and GRO where the kernel has them. `off` is for a driver that mishandles them.",
    },
    parse: parse::switch,
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_are_names_subnets_or_addresses() {
        let subnet = |text: &str| Selector::Subnet(text.parse().unwrap());
        let expected = vec![Selector::Name("eth1".into()), subnet("10.1.0.0/16"), subnet("fd00::1/128")];
        assert_eq!((INTERFACE.parse)("eth1, 10.1.0.0/16,fd00::1"), Some(expected));
        for text in ["eth0,", "10.0.0.0/33", "two words", "a-name-that-is-too-long"] {
            assert_eq!((INTERFACE.parse)(text), None, "{text}");
        }
    }

    #[test]
    fn a_port_range_runs_upwards_from_1() {
        assert_eq!((PORTS.parse)("7-9"), Some(Some(7..=9)));
        assert_eq!((PORTS.parse)("7"), Some(Some(7..=7)));
        for text in ["0-9", "9-7", "1-65536", "7-", "some"] {
            assert_eq!((PORTS.parse)(text), None, "{text}");
        }
    }
}
