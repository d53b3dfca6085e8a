//! Probes for UCX, through `ucx_perftest`.

use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::common::{Failure, Outcome, Place, Probe, UCX, output};

/// What to take from `ucx_perftest`.
#[derive(Clone, Copy)]
pub enum UcxFigure {
    /// Nanoseconds for a ping-pong test, which prints half a round trip.
    RoundTrip,
    /// Operations a second.
    Rate,
    /// Bytes a second.
    Bandwidth,
}

/// One `ucx_perftest -t TEST` between two processes that meet over loopback. The place's `UCX_TLS` picks the transport.
///
/// The tool's median is too coarse for short operations, so this is its best mean over three parts of the run, which
/// leaves out the interruptions that a median would.
pub fn ucx(place: &Place, test: &str, bytes: usize, iterations: usize, figure: UcxFigure, options: &[&str]) -> Probe {
    let place = place.clone();
    let [size, count, warm_up] = [bytes, iterations.div_ceil(3), iterations.div_ceil(10)].map(|n| n.to_string());
    let arguments = ["-t", test, "-s", &size, "-n", &count, "-w", &warm_up, "-f", "-v"];
    let arguments: Vec<String> = arguments.iter().chain(options).map(|&word| word.into()).collect();
    Probe::new(format!("{UCX} {test}"), move || {
        let rate = (0..3).try_fold(0.0, |best: f64, _| ucx_rate(&place, &arguments).map(|rate| best.max(rate)))?;
        Ok(match figure {
            UcxFigure::RoundTrip => 2e9 / rate,
            UcxFigure::Rate => rate,
            UcxFigure::Bandwidth => rate * bytes as f64,
        })
    })
}

fn ucx_rate(place: &Place, arguments: &[String]) -> Outcome<f64> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let command = |cpu: usize| {
        let mut command = place.command("ucx_perftest")?;
        command.args(["-p", &port.to_string(), "-c", &cpu.to_string()]).args(arguments);
        Outcome::Ok(command)
    };
    let [client_cpu, server_cpu] = place.pair()?;
    let mut server = Server(command(server_cpu)?.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    server.await_listening(port)?;
    let text = output(command(client_cpu)?.arg("127.0.0.1"))?;
    // The last line holds the totals: iterations, three latencies in microseconds, two bandwidths and two rates.
    let fields = |line: &str| line.split(',').map(|field| field.trim().parse().ok()).collect::<Option<Vec<f64>>>();
    match text.lines().rev().find_map(fields).as_deref() {
        Some(&[_, _, _, _, _, _, _, rate]) if rate > 1000.0 => Ok(rate),
        // The rate is printed as a whole number.
        Some(&[_, _, _, microseconds, _, _, _, _]) => Ok(1e6 / microseconds),
        _ => Err(Failure::Broken(format!("there are no totals in {text:?}"))),
    }
}

/// The passive side of `ucx_perftest`, which must not outlive its client.
struct Server(Child);

impl Server {
    /// It serves one connection only, so this looks for its socket rather than trying it.
    fn await_listening(&mut self, port: u16) -> Outcome<()> {
        let (table, listening) = (format!("/proc/{}/net/tcp", self.0.id()), format!(":{port:04X} 00000000:0000 0A"));
        let start = Instant::now();
        while !fs::read_to_string(&table).is_ok_and(|sockets| sockets.contains(&listening)) {
            if self.0.try_wait()?.is_some() || start.elapsed() > Duration::from_secs(10) {
                return Err(Failure::Broken(format!("ucx_perftest does not listen on port {port}")));
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}

impl Drop for Server {
    /// Lets it release its shared memory first.
    fn drop(&mut self) {
        let start = Instant::now();
        while matches!(self.0.try_wait(), Ok(None)) && start.elapsed() < Duration::from_secs(1) {
            thread::sleep(Duration::from_millis(1));
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
