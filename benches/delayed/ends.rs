//! What runs on the two hosts. Each contender moves the same bytes from host 0 to host 1, from a standing start, and is
//! timed until it knows that they have all arrived.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Instant;

use socket2::{Domain, Socket, Type};

/// The argument that makes this program one end. The next two name its part.
pub const FLAG: &str = "--as-end";
const BYTES: usize = 48 << 20;
const RECEIVER: &str = "10.77.1.2:7001";

pub fn play(part: &str, detail: &str) {
    match part {
        "farside" => rank(detail).unwrap_or_else(|error| panic!("{}", error.diagnosis())),
        "tcp-sender" => send(detail),
        "tcp-receiver" => receive(),
        _ => panic!("there is no part called {part}"),
    }
}

fn pattern() -> Vec<u8> {
    (0..BYTES).map(|at| (at ^ at >> 11) as u8).collect()
}

fn print_rate(start: Instant) {
    println!("{}", BYTES as f64 / start.elapsed().as_secs_f64());
}

fn rank(operation: &str) -> farside::Result<()> {
    let job = farside::init()?;
    let (block, is_source) = (job.alloc::<u8>(BYTES)?, job.rank() == 0);
    let mut bytes = if is_source { pattern() } else { vec![1; BYTES] };
    job.put(block.on(job.rank()), &bytes)?;
    job.barrier()?;
    let start = Instant::now();
    match operation {
        "put" if is_source => job.put(block.on(1), &bytes).map(|()| print_rate(start))?,
        "get" if !is_source => job.get(block.on(0), &mut bytes).map(|()| print_rate(start))?,
        "broadcast" => {
            job.world().broadcast(0, &mut bytes).and_then(|()| job.barrier())?;
            is_source.then(|| print_rate(start));
        }
        _ => {}
    }
    job.barrier()?;
    if operation == "put" {
        job.get(block.on(job.rank()), &mut bytes)?;
    }
    assert!(bytes == pattern(), "the data is wrong");
    job.finalize()
}

fn socket_with(algorithm: &str) -> std::io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_tcp_congestion(algorithm.as_bytes()).map(|()| socket)
}

pub fn has_algorithm(algorithm: &str) -> bool {
    socket_with(algorithm).is_ok()
}

/// A TCP that is too slow for all the bytes stops after a few seconds.
fn send(algorithm: &str) {
    let (socket, bytes) = (socket_with(algorithm).unwrap(), pattern());
    socket.connect(&RECEIVER.parse::<SocketAddr>().unwrap().into()).unwrap();
    let (mut stream, start) = (TcpStream::from(socket), Instant::now());
    let chunks = bytes.chunks(64 << 10).take_while(|_| start.elapsed().as_secs() < 4);
    let sent: usize = chunks.inspect(|chunk| stream.write_all(chunk).unwrap()).map(<[u8]>::len).sum();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_exact(&mut [0]).unwrap();
    println!("{}", sent as f64 / start.elapsed().as_secs_f64());
}

fn receive() {
    let (listener, mut bytes) = (TcpListener::bind(RECEIVER).unwrap(), vec![1; BYTES + 1]);
    println!("listening");
    let (mut stream, _) = listener.accept().unwrap();
    bytes.clear();
    stream.read_to_end(&mut bytes).unwrap();
    stream.write_all(&[0]).unwrap();
    assert!(pattern().starts_with(&bytes), "the data is wrong");
}
