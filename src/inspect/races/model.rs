//! The machine against brute force: a graph of all that happens before what, on seeded random programs.

use std::collections::BTreeSet;

use super::{Bytes, Event, Link, Machine, Meeting, Mode, Output, Stream, StreamClass, Verb};

const RANKS: u32 = 3;

/// Each node, with the set of all nodes that come before it.
#[derive(Default)]
struct Graph(Vec<BTreeSet<usize>>);

impl Graph {
    fn add(&mut self, after: impl IntoIterator<Item = usize>) -> usize {
        let before = after.into_iter().flat_map(|node| self.0[node].iter().copied().chain([node])).collect();
        self.0.push(before);
        self.0.len() - 1
    }
}

struct Access {
    site: String,
    bytes: Bytes,
    mode: Mode,
    start: usize,
    /// Whatever comes after this comes after the access.
    end: usize,
}

/// An operation under way: its stream, its end, and whether a fence has followed it.
type Open = (Stream, usize, bool);

#[derive(Default)]
struct Player {
    node: usize,
    log: Vec<Event>,
    texts: u32,
    open: Vec<Open>,
}

/// Plays one program, and gives the pairs of sites that race and the machine's reports.
fn play(seed: u64) -> (Vec<[String; 2]>, Vec<String>) {
    let (mut random, mut graph, mut machine) =
        (fastrand::Rng::with_seed(seed), Graph::default(), Machine::new(RANKS as usize));
    let mut players: Vec<_> = (0..RANKS).map(|_| Player { node: graph.add([]), ..Player::default() }).collect();
    let (mut accesses, mut outputs, mut released, mut published) =
        (Vec::<Access>::new(), Vec::new(), Vec::new(), Vec::new());
    for step in 0..random.u32(4..40) {
        let (rank, target, lane) = (random.u32(..RANKS), random.u32(..RANKS), random.u8(..2));
        let (player, site) = (&mut players[rank as usize], format!("line{step}."));
        let mut bytes = Bytes { rank: target, segment: 0, start: random.u64(..24), length: random.u64(1..6) };
        let flag = |rank: u32| Bytes { rank, segment: 1, start: 0, length: 8 };
        let action = random.u32(..16);
        if action < 6 {
            player.log.push(Event::Text(site.clone()));
            player.texts += 1;
        }
        let (text, mut hands_over) = (player.texts.wrapping_sub(1), random.bool());
        match action {
            0 => {
                let (writes, start) = (random.bool(), player.node);
                (bytes.rank, player.node) = (rank, graph.add([start]));
                player.log.push(Event::Plain { site: text, bytes, writes });
                accesses.push(Access {
                    site,
                    bytes,
                    mode: if writes { Mode::Write } else { Mode::Read },
                    start,
                    end: player.node,
                });
            }
            1..=5 => {
                let atomic = |start: u64, domain: u8| Mode::Atomic { writes: true, start, domain };
                let (verb, class, mode) = match action {
                    1 | 2 => (Verb::Put, StreamClass::Writes, Mode::Write),
                    3 => (Verb::Get, StreamClass::Gets, Mode::Read),
                    4 => (Verb::Atomic, StreamClass::Writes, atomic(bytes.start & !3, random.u8(..2))),
                    _ => (Verb::Signal, StreamClass::Writes, atomic(0, 0)),
                };
                bytes = [bytes, Bytes { start: bytes.start & !3, length: 4, ..bytes }, flag(target)]
                    [action.max(3) as usize - 3];
                let stream = Stream { lane, target, class };
                let fenced = player.open.iter().filter(|&&(other, _, is_fenced)| is_fenced && other == stream);
                let start = graph.add(fenced.map(|&(_, end, _)| end).chain([player.node]));
                let end = graph.add([start]);
                player.open.push((stream, end, false));
                player.log.extend([
                    Event::Start { site: text, verb, stream, sequence: step.into() },
                    Event::Remote(bytes, mode),
                ]);
                accesses.push(Access { site, bytes, mode, start, end });
                if verb == Verb::Signal {
                    player.log.push(Event::Publish { word: bytes, follows: None });
                    published.push((target, end));
                    hands_over = true;
                }
            }
            6 | 7 => {
                let seen = published.iter().filter(|&&(owner, _)| owner == rank).map(|&(_, end)| end);
                (player.node, hands_over) = (graph.add(seen.chain([player.node])), true);
                player.log.push(Event::Observe(flag(rank)));
            }
            8..=10 => {
                let (lanes, only) = (random.u64(1..4), random.bool().then_some(target));
                let is_done = |(stream, ..): &mut Open| {
                    lanes >> stream.lane & 1 == 1 && only.is_none_or(|it| it == stream.target)
                };
                player.node =
                    graph.add(player.open.extract_if(.., is_done).map(|(_, end, _)| end).chain([player.node]));
                player.log.push(Event::Flush { lanes, target: only });
            }
            11 => {
                let ordered =
                    player.open.iter_mut().filter(|(it, ..)| (it.lane, it.class) == (lane, StreamClass::Writes));
                ordered.for_each(|(.., is_fenced)| *is_fenced = true);
                player.log.push(Event::Fence { lane, target: None });
            }
            12 => {
                released.push((Link::Messages { from: rank, to: target }, player.node));
                player.log.push(Event::Release(Link::Messages { from: rank, to: target }));
                hands_over = true;
            }
            13 => {
                let link = Link::Messages { from: target, to: rank };
                let seen = released.iter().filter(|&&(other, _)| other == link).map(|&(_, node)| node);
                (player.node, hands_over) = (graph.add(seen.chain([player.node])), true);
                player.log.push(Event::Acquire(link));
            }
            _ => {
                let (meeting, node) = (Meeting(None, step), graph.add(players.iter().map(|player| player.node)));
                let mut order: Vec<usize> = (0..players.len()).collect();
                random.shuffle(&mut order);
                for member in order {
                    let arrive =
                        Event::Arrive { meeting, members: RANKS, name: u32::MAX, site: u32::MAX, element: None };
                    players[member].node = node;
                    outputs.extend(
                        machine.handle(member, players[member].log.drain(..).chain([arrive, Event::Depart(meeting)])),
                    );
                }
            }
        }
        if hands_over {
            outputs.extend(machine.handle(rank as usize, players[rank as usize].log.drain(..)));
        }
    }
    (0..).zip(players).for_each(|(rank, player)| outputs.extend(machine.handle(rank, player.log)));
    let is_before = |a: &Access, b: &Access| a.end == b.start || graph.0[b.start].contains(&a.end);
    let race = |a: &Access, b: &Access| {
        let overlap =
            a.bytes.region() == b.bytes.region() && a.bytes.start < b.bytes.end() && b.bytes.start < a.bytes.end();
        let are_atomic = matches!(a.mode, Mode::Atomic { .. }) && a.mode == b.mode;
        overlap && (a.mode != Mode::Read || b.mode != Mode::Read) && !are_atomic && !is_before(a, b)
    };
    let pairs = (0..accesses.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    let races = pairs
        .filter(|&(a, b)| race(&accesses[a], &accesses[b]))
        .map(|(a, b)| [a, b].map(|it| accesses[it].site.clone()));
    let text = |output| if let Output::Finding(error) = output { error.to_string() } else { panic!("it forgot") };
    (races.collect(), outputs.into_iter().map(text).collect())
}

#[test]
fn it_reports_only_races_and_misses_no_racy_program() {
    let mut racy = 0;
    for seed in 0..4000 {
        let (races, reports) = play(seed);
        let is_true = |report: &String| races.iter().any(|pair| pair.iter().all(|site| report.contains(site)));
        assert!(
            reports.iter().all(is_true) && races.is_empty() == reports.is_empty(),
            "seed {seed}: {races:?} {reports:#?}"
        );
        racy += usize::from(!races.is_empty());
    }
    assert!((1000..3000).contains(&racy), "{racy} programs of 4000 race");
}

#[test]
fn its_memory_is_bounded_and_it_says_once_that_it_forgot() {
    let store = |index: u64| Event::Plain {
        site: 0,
        bytes: Bytes { rank: 0, segment: 0, start: 2 * index, length: 1 },
        writes: true,
    };
    let mut machine = Machine::with_limit(2, 100);
    for round in 0..50 {
        let meeting = Meeting(None, round);
        let barrier = [Event::Arrive { meeting, members: 2, name: 0, site: 0, element: None }, Event::Depart(meeting)];
        assert!(
            machine
                .handle(0, (0..20).map(|index| store(u64::from(round) * 20 + index)).chain(barrier.clone()))
                .is_empty()
        );
        assert!(machine.handle(1, barrier).is_empty(), "what all know to be complete is no loss");
    }
    let outputs = machine.handle(0, (0..1000).map(store));
    assert!(matches!(outputs[..], [Output::Forgot]) && machine.runs() <= 100);
}
