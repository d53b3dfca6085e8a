//! Tells a launcher that is stopped from one whose host is lost, by asking the kernel how the connection stands.
//!
//! A relay keeps sending beats. The launcher's host acknowledges them even while no process there runs.

use std::net::IpAddr;

/// Whether this host has a TCP connection that carries the relay, and nothing on it is being sent again.
pub fn acknowledges() -> bool {
    let variable = |name| std::env::var(name).ok();
    let over_ssh = || {
        let connection = variable("SSH_CONNECTION")?;
        let mut words = connection.split(' ');
        Some((words.next()?.parse().ok()?, Some(words.next()?.parse().ok()?)))
    };
    // A step inherits the `SSH_CONNECTION` of its user's login.
    let over_srun = || Some((variable("SLURM_LAUNCH_NODE_IPADDR")?.parse().ok()?, None));
    let Some(far_end) = over_srun().or_else(over_ssh) else { return false };
    let tables = ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    is_acknowledged(&tables.concat(), far_end)
}

fn is_acknowledged(table: &str, (address, port): (IpAddr, Option<u16>)) -> bool {
    let connections = table.lines().filter_map(Connection::parse);
    let ours = connections.filter(|it| it.address == address.to_canonical() && port.is_none_or(|port| port == it.port));
    ours.map(|connection| connection.is_acknowledged).reduce(|all, this| all && this).unwrap_or(false)
}

/// An established connection, with its far end.
struct Connection {
    address: IpAddr,
    port: u16,
    is_acknowledged: bool,
}

impl Connection {
    fn parse(line: &str) -> Option<Connection> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [_, _, far_end, "01", _, _, retransmissions, _, unanswered_probes, ..] = fields[..] else { return None };
        let (address, port) = far_end.split_once(':')?;
        // The address is in words of 32 bits, each printed as this host reads it.
        let word = |start: usize| Some(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
        let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
        let short = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
        let address = short.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?.to_canonical();
        // One lost packet is not an outage.
        let is_acknowledged =
            u32::from_str_radix(retransmissions, 16).ok()? < 2 && unanswered_probes.parse::<u32>().ok()? < 2;
        Some(Connection { address, port: u16::from_str_radix(port, 16).ok()?, is_acknowledged })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_that_nobody_reads_is_acknowledged_and_one_that_is_gone_or_resending_is_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let far_end = listener.local_addr().map(|at| (at.ip(), Some(at.port()))).unwrap();
        let table = || std::fs::read_to_string("/proc/net/tcp").unwrap();
        assert!(!is_acknowledged(&table(), far_end));
        let _stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert!(is_acknowledged(&table(), far_end));
        assert!(!is_acknowledged(&table().replace(" 00:00000000 00000000 ", " 01:00000040 00000005 "), far_end));
    }
}
