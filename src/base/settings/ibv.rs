//! The ibv conduit's part of the table of settings.

use super::{About, Entry, Setting, parse};

pub(super) const ALL: &[&dyn Entry] = &[
    &PORTS,
    &RAILS,
    &CONNECTIONS,
    &XRC,
    &SRQ,
    &GID_INDEX,
    &MTU,
    &SERVICE_LEVEL,
    &TRAFFIC_CLASS,
    &PKEY,
    &TIMEOUT,
    &RETRIES,
    &FENCE_PUTS,
    &RELAXED_ORDERING,
    &COMPLETION_VECTOR,
    &ON_DEMAND_PAGING,
    &ATOMICS,
    &MESSAGE_SIZE,
    &SEND_DEPTH,
    &CREDITS,
    &SPARE_BUFFERS,
    &BOUNCE_BUFFERS,
    &INLINE_SIZE,
    &ZERO_COPY_SIZE,
    &LIBRARY,
];

/// A device, and one of its ports or all of them.
pub(crate) type PortName = (String, Option<u8>);

pub(crate) const PORTS: Setting<Option<Vec<PortName>>> = Setting {
    about: About {
        name: "FARSIDE_IBV_PORTS",
        default: "auto",
        accepts: "auto, or a list such as mlx5_0:1,mlx5_1",
        meaning: "The devices and ports that a rank may use. Each must exist.",
    },
    parse: |text| parse::auto_or(text, |text| text.split(',').map(|name| port_name(name.trim())).collect()),
};

fn port_name(text: &str) -> Option<PortName> {
    let (device, port) = match text.split_once(':') {
        Some((device, port)) => (device, Some(port.parse().ok()?)),
        None => (text, None),
    };
    (!device.is_empty() && !device.contains(char::is_whitespace)).then(|| (device.to_owned(), port))
}

/// The most that `FARSIDE_IBV_RAILS` accepts.
pub const MAX_RAILS: usize = 8;

pub(crate) const RAILS: Setting<Option<usize>> = Setting {
    about: About {
        name: "FARSIDE_IBV_RAILS",
        default: "auto",
        accepts: "auto, or a whole number from 1 to 8",
        meaning: "The most ports that one rank opens. `auto` takes two, or the rank's share of its host's if that \
                  is more, and one on each further network. Under a limit on locked memory it takes one.",
    },
    parse: |text| parse::auto_or(text, |text| parse::number(text, 1..=MAX_RAILS)),
};

pub(crate) const CONNECTIONS: Setting<Option<usize>> = Setting {
    about: About {
        name: "FARSIDE_IBV_CONNECTIONS",
        default: "auto",
        accepts: "auto, or a whole number from 1 to 1000000",
        meaning: "The most connections that a rank has open to others, and the most that it accepts. Idle ones are \
                  closed to make room. `auto` shares 49,152 queue pairs among the ranks on an HCA.",
    },
    parse: |text| parse::auto_or(text, |text| parse::number(text, 1..=1_000_000)),
};

pub(crate) const XRC: Setting<Option<bool>> = Setting {
    about: About {
        name: "FARSIDE_IBV_XRC",
        default: "auto",
        accepts: "auto, on or off",
        meaning: "Whether one connection reaches all the ranks on a port. `auto` does if every port can, and a rank \
                  would otherwise have more peers than connections. `off` on any rank comes before `on` on another.",
    },
    parse: |text| parse::auto_or(text, parse::switch),
};

pub(crate) const SRQ: Setting<Option<bool>> = Setting {
    about: About {
        name: "FARSIDE_IBV_SRQ",
        default: "auto",
        accepts: "auto, on or off",
        meaning: "Whether a rank's connections share one receive queue. `auto` does if the device can. Ranks may differ.",
    },
    parse: |text| parse::auto_or(text, parse::switch),
};

pub(crate) const GID_INDEX: Setting<Option<u8>> = Setting {
    about: About {
        name: "FARSIDE_IBV_GID_INDEX",
        default: "auto",
        accepts: "auto, or a whole number from 0 to 255",
        meaning: "The entry of the port's GID table to use. On RoCE, `auto` prefers v2 IPv4, then routable v2 IPv6, \
                  then link-local v2, then v1.",
    },
    parse: |text| parse::auto_or(text, |text| text.parse().ok()),
};

pub(crate) const MTU: Setting<Option<u32>> = Setting {
    about: About {
        name: "FARSIDE_IBV_MTU",
        default: "auto",
        accepts: "auto, 256, 512, 1024, 2048 or 4096",
        meaning: "The largest path MTU. A connection takes the least of this and its two ports' active MTUs.",
    },
    parse: |text| parse::auto_or(text, |text| parse::number(text, 256..=4096u32).filter(|mtu| mtu.is_power_of_two())),
};

pub(crate) const SERVICE_LEVEL: Setting<u8> = Setting {
    about: About {
        name: "FARSIDE_IBV_SERVICE_LEVEL",
        default: "0",
        accepts: "a whole number from 0 to 15",
        meaning: "The InfiniBand service level, or on RoCE the VLAN priority.",
    },
    parse: |text| parse::number(text, 0..=15),
};

pub(crate) const TRAFFIC_CLASS: Setting<u8> = Setting {
    about: About {
        name: "FARSIDE_IBV_TRAFFIC_CLASS",
        default: "0",
        accepts: "a whole number from 0 to 255",
        meaning: "The traffic class in the global route header. On RoCE v2 it holds the DSCP and ECN bits. Unless it is \
                  given, a class that the site has set for the device or for rdma_cm comes before the default.",
    },
    parse: |text| text.parse().ok(),
};

pub(crate) const PKEY: Setting<Option<u16>> = Setting {
    about: About {
        name: "FARSIDE_IBV_PKEY",
        default: "auto",
        accepts: "auto, or a partition key such as 0x8001",
        meaning: "The partition, by its key; the membership bit is ignored. `auto` is the first of which the port is \
                  a full member.",
    },
    parse: |text| {
        parse::auto_or(text, |text| {
            let key = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
            key.ok().filter(|key| key & 0x7fff != 0)
        })
    },
};

pub(crate) const TIMEOUT: Setting<u8> = Setting {
    about: About {
        name: "FARSIDE_IBV_TIMEOUT",
        default: "17",
        accepts: "a whole number from 1 to 31",
        meaning: "A packet is sent again after 4.096 microseconds times 2 to this power: 0.54 s for 17.",
    },
    parse: |text| parse::number(text, 1..=31),
};

pub(crate) const RETRIES: Setting<u8> = Setting {
    about: About {
        name: "FARSIDE_IBV_RETRIES",
        default: "6",
        accepts: "a whole number from 0 to 7",
        meaning: "How often a packet is sent again before its connection is opened anew. Soft-RoCE reads 7 as for ever.",
    },
    parse: |text| parse::number(text, 0..=7),
};

pub(crate) const FENCE_PUTS: Setting<Option<bool>> = Setting {
    about: About {
        name: "FARSIDE_IBV_FENCE_PUTS",
        default: "auto",
        accepts: "auto, on or off",
        meaning: "Follows each batch of puts with a one-byte read, so that a complete put has reached its target's \
                  memory. `auto` does when the target's host uses more than one HCA, or relaxed ordering.",
    },
    parse: |text| parse::auto_or(text, parse::switch),
};

pub(crate) const RELAXED_ORDERING: Setting<Option<bool>> = Setting {
    about: About {
        name: "FARSIDE_IBV_RELAXED_ORDERING",
        default: "auto",
        accepts: "auto, on or off",
        meaning: "Whether HCAs may write to this rank's memory out of order, which `auto` allows on AMD's CPUs. \
                  Puts to the rank are then fenced; where it turns fences off, its segments stay in order.",
    },
    parse: |text| parse::auto_or(text, parse::switch),
};

pub(crate) const COMPLETION_VECTOR: Setting<Option<u32>> = Setting {
    about: About {
        name: "FARSIDE_IBV_COMPLETION_VECTOR",
        default: "auto",
        accepts: "auto, or a whole number from 0 to 65535",
        meaning: "The interrupt that wakes a sleeping rank, modulo the device's number of them. `auto` is the \
                  number of the rank's CPU.",
    },
    parse: |text| parse::auto_or(text, |text| parse::number(text, 0..=65535)),
};

pub(crate) const ON_DEMAND_PAGING: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_IBV_ON_DEMAND_PAGING",
        default: "on",
        accepts: "on or off",
        meaning: "Whether large puts and gets on unregistered memory let the HCA page it in, where init sees that \
                  work. Otherwise they register it each time.",
    },
    parse: parse::switch,
};

pub(crate) const ATOMICS: Setting<bool> = Setting {
    about: About {
        name: "FARSIDE_IBV_ATOMICS",
        default: "on",
        accepts: "on or off",
        meaning: "Whether atomic domains may use the HCAs' own atomics, where all have them. `off` on any rank gives \
                  the whole job CPU atomics.",
    },
    parse: parse::switch,
};

pub(crate) const MESSAGE_SIZE: Setting<u32> = Setting {
    about: About {
        name: "FARSIDE_IBV_MESSAGE_SIZE",
        default: "8KiB",
        accepts: "a size from 512 to 1MiB",
        meaning: "The payload that a receive or bounce buffer holds, and so the largest medium message. The job takes \
                  the least that any rank gives.",
    },
    parse: |text| size_within(text, 512, 1 << 20),
};

pub(crate) const SEND_DEPTH: Setting<u32> = Setting {
    about: About {
        name: "FARSIDE_IBV_SEND_DEPTH",
        default: "128",
        accepts: "a whole number from 2 to 16384",
        meaning: "The work requests that may be outstanding to one peer, if the device allows so many.",
    },
    parse: |text| parse::number(text, 2..=16384),
};

pub(crate) const CREDITS: Setting<u32> = Setting {
    about: About {
        name: "FARSIDE_IBV_CREDITS",
        default: "32",
        accepts: "a whole number from 1 to 1000",
        meaning: "The most messages of one class that one lane of a peer may have waiting here, besides a small one. \
                  It gets more when it runs out.",
    },
    parse: |text| parse::number(text, 1..=1000),
};

pub(crate) const SPARE_BUFFERS: Setting<u32> = Setting {
    about: About {
        name: "FARSIDE_IBV_SPARE_BUFFERS",
        default: "1024",
        accepts: "a whole number from 0 to 1000000",
        meaning: "The receive buffers that a rank may lend to its busy peers, besides 6 for each of the first 256. They \
                  are allocated when needed.",
    },
    parse: |text| parse::number(text, 0..=1_000_000),
};

pub(crate) const BOUNCE_BUFFERS: Setting<u32> = Setting {
    about: About {
        name: "FARSIDE_IBV_BOUNCE_BUFFERS",
        default: "128",
        accepts: "a whole number from 1 to 65536",
        meaning: "The buffers through which a rank copies outgoing messages, and puts and gets on unregistered memory. \
                  Each lane after the first has a quarter as many.",
    },
    parse: |text| parse::number(text, 1..=65536),
};

/// The most that `FARSIDE_IBV_INLINE_SIZE` accepts.
pub(crate) const MAX_INLINE: usize = 256;

pub(crate) const INLINE_SIZE: Setting<u32> = Setting {
    about: About {
        name: "FARSIDE_IBV_INLINE_SIZE",
        default: "128",
        accepts: "a size from 0 to 256",
        meaning: "Puts and messages up to this size travel in the work request itself, if the device allows.",
    },
    parse: |text| size_within(text, 0, MAX_INLINE as u64),
};

pub(crate) const ZERO_COPY_SIZE: Setting<u64> = Setting {
    about: About {
        name: "FARSIDE_IBV_ZERO_COPY_SIZE",
        default: "512KiB",
        accepts: "a size of at least 4KiB",
        meaning: "Unregistered memory is registered for one put or get of at least this size, and copied below it.",
    },
    parse: |text| parse::size(text).filter(|&size| size >= 4096),
};

pub(crate) const LIBRARY: Setting<String> = Setting {
    about: About {
        name: "FARSIDE_IBV_LIBRARY",
        default: "libibverbs.so.1",
        accepts: "a file name or a path",
        meaning: "The verbs library to load.",
    },
    parse: |text| Some(text.to_owned()),
};

fn size_within(text: &str, least: u64, most: u64) -> Option<u32> {
    parse::size(text).filter(|size| (least..=most).contains(size)).map(|size| size as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_devices_with_or_without_a_number() {
        let expected = vec![("mlx5_0".to_owned(), Some(1)), ("mlx5_1".to_owned(), None)];
        assert_eq!((PORTS.parse)("mlx5_0:1, mlx5_1"), Some(Some(expected)));
        for text in [",", "mlx5_0:", ":1", "mlx5_0:one", "mlx5_0:256", "mlx5_0 mlx5_1"] {
            assert_eq!((PORTS.parse)(text), None, "{text}");
        }
    }

    #[test]
    fn a_partition_key_is_decimal_or_hexadecimal_and_never_empty() {
        assert_eq!((PKEY.parse)("0x8001"), (PKEY.parse)("32769"));
        assert_eq!((PKEY.parse)("0x8000"), None);
    }
}
