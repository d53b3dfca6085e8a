//! Who this process is in its job, as its embedder, its settings or its launcher says.

use std::time::Duration;

use super::embedder::Embedder;
use super::key::{Key, random_name};
use super::listener::Listener;
use super::manager::ManagerClient;
use super::poller::Poller;
use super::starter::{self, Numbering, Starter};
use super::ticket;
use crate::base::clock::Moment;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::machine::host_name;
use crate::base::settings::table::{JOB_KEY, JOIN_TIMEOUT, MAX_RANKS, RANK, ROOT, SIZE};
use crate::base::settings::{Origin, Settings};

pub(super) struct Identity {
    pub rank: usize,
    pub size: usize,
    /// Empty in a job of one rank.
    pub root: String,
    pub key: Key,
    pub patience: Duration,
    source: Source,
}

enum Source {
    Settings,
    FarsideRun,
    Manager(ManagerClient),
    Embedder,
}

/// What a rank has before it looks for its seat.
pub(super) struct Start {
    pub identity: Identity,
    pub poller: Poller,
    /// Rank 0's, if its address went out in a ticket.
    pub listener: Option<Listener>,
}

/// Why a process has no identity.
pub(super) struct Refusal {
    pub error: Error,
    /// Whether another process has the same error, and prints it.
    pub is_echo: bool,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Refusal { error, is_echo: false }
    }
}

/// Whether a launcher or the environment has made this process a rank, so that [`init`](crate::init) would join that
/// job, or say why it cannot. Otherwise init makes a job of one rank.
///
/// ```
/// if !farside::is_launched() {
///     println!("running alone; try `farside run -n 4`");
/// }
/// ```
pub fn is_launched() -> bool {
    is_placed_by_hand(&Settings::load(&[])) || starter::innermost().is_some()
}

/// What init would join, in a few words. It talks to nobody.
#[cfg(any(feature = "cli", fuzzing))]
pub fn describe_launcher() -> Option<String> {
    let by_hand = is_placed_by_hand(&Settings::load(&[])).then(|| "FARSIDE_RANK, set by hand".into());
    by_hand.or_else(|| Some(starter::innermost()?.to_string()))
}

impl Start {
    /// Collective, if the ranks have to pass a ticket.
    pub fn find(settings: &Settings, embedder: Option<Embedder<'_>>) -> Result<Start, Refusal> {
        if let Some(embedder) = embedder {
            let (rank, size) = (embedder.rank, embedder.size);
            let start = Start::with_ticket(settings, rank, size, |text| embedder.broadcast(text));
            return start.map(|start| start.from(Source::Embedder));
        }
        let is_by_hand = is_placed_by_hand(settings);
        let identity = match if is_by_hand { None } else { starter::innermost() } {
            Some(Starter::FarsideRun) => Identity { source: Source::FarsideRun, ..Identity::given(settings, None)? },
            Some(Starter::Numbering(numbering)) => Identity::under(numbering, settings)?,
            Some(starter) => return Start::through_manager(starter, settings),
            // The settings may be those of an outer `farside run`.
            None if !is_by_hand && starter::has_farside_run() => Identity::alone(settings)?,
            None => Identity::given(settings, None)?,
        };
        Ok(Start { identity, poller: Poller::new()?, listener: None })
    }

    fn through_manager(starter: Starter, settings: &Settings) -> Result<Start, Refusal> {
        let deadline = Moment::now() + settings.get(&JOIN_TIMEOUT);
        let is_later = |name| starter::variable(name).map(|number| number != "0");
        // What keeps one rank from its launcher keeps its neighbours too.
        let is_echo = ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"].into_iter().find_map(is_later);
        let client = ManagerClient::take(starter, settings, deadline)
            .map_err(|error| Refusal { error, is_echo: is_echo.unwrap_or(false) })?;
        let start = Start::with_ticket(settings, client.rank, client.size, |text| client.broadcast(text, deadline))?;
        client.register_with(&start.poller)?;
        Ok(start.from(Source::Manager(client)))
    }

    /// A rank that has failed still takes part in `broadcast`, so that the others do not wait for it there.
    fn with_ticket(
        settings: &Settings,
        rank: usize,
        size: usize,
        broadcast: impl FnOnce(&str) -> Result<String>,
    ) -> Result<Start, Refusal> {
        let local = Poller::new().and_then(|poller| match rank {
            0 if size > 1 => ticket::issue(&poller).map(|(listener, text)| (poller, Some(listener), text)),
            0 => Ok((poller, None, format!("{}/", random_name()?))),
            _ => Ok((poller, None, String::new())),
        });
        let heard = broadcast(local.as_ref().map_or(ticket::VOID, |(.., text)| text));
        let (poller, listener, _) = local?;
        let heard =
            heard.map_err(|error| Refusal { is_echo: rank != 0 && error.code() == ErrorCode::BadArgument, error })?;
        let (secret, root) = ticket::read(&heard).map_err(|error| Refusal { error, is_echo: true })?;
        // A key of the user's own keeps the job closed even to somebody who can read the launcher's traffic.
        // That of an outer `farside run` may not have reached every rank.
        let own = settings.get(&JOB_KEY).filter(|_| !starter::has_farside_run());
        let key = Key::new(format!("{secret}{}", own.unwrap_or_default()).as_bytes());
        Ok(Start { identity: Identity::new(rank, size, root.into(), key, settings), poller, listener })
    }

    fn from(mut self, source: Source) -> Start {
        self.identity.source = source;
        self
    }
}

impl Identity {
    fn new(rank: usize, size: usize, root: String, key: Key, settings: &Settings) -> Identity {
        Identity { rank, size, root, key, patience: settings.get(&JOIN_TIMEOUT), source: Source::Settings }
    }

    fn alone(settings: &Settings) -> Result<Identity> {
        Ok(Identity::new(0, 1, String::new(), Key::new(random_name()?.as_bytes()), settings))
    }

    /// Under a launcher that only numbers its tasks, the user has to say where they meet.
    fn under(numbering: &Numbering, settings: &Settings) -> Result<Identity, Refusal> {
        let has_root = settings.is_given(&ROOT) && !starter::has_farside_run();
        match numbering.place() {
            [Some(rank), Some(size @ ..=MAX_RANKS)] if has_root => Ok(Identity::given(settings, Some((rank, size)))?),
            [rank, _] => Err(Refusal { error: numbering.refusal(), is_echo: rank.is_some_and(|rank| rank != 0) }),
        }
    }

    /// From the settings, but for a rank and size in `place`.
    fn given(settings: &Settings, place: Option<(usize, usize)>) -> Result<Identity> {
        let given = [
            (RANK.about.name, settings.is_given(&RANK) || place.is_some()),
            (SIZE.about.name, settings.is_given(&SIZE) || place.is_some()),
            (ROOT.about.name, settings.is_given(&ROOT)),
            (JOB_KEY.about.name, settings.is_given(&JOB_KEY)),
        ];
        let placed = given[..3].iter().any(|&(_, given)| given);
        match (place.or(settings.get(&RANK).zip(settings.get(&SIZE))), settings.get(&ROOT), settings.get(&JOB_KEY)) {
            (Some((rank, size)), ..) if rank >= size => Err(Error::new(
                ErrorCode::BadSetting,
                format!("FARSIDE_RANK accepts a number below FARSIDE_SIZE, which is {size}, not {rank}"),
            )),
            (place, ..) if !placed || place == Some((0, 1)) => Identity::alone(settings),
            (Some((rank, size)), Some(root), Some(key)) => {
                Ok(Identity::new(rank, size, root, Key::new(key.as_bytes()), settings))
            }
            _ => {
                settings.check()?;
                let missing: Vec<&str> = given.iter().filter(|(_, given)| !given).map(|&(name, _)| name).collect();
                Err(Error::new(ErrorCode::BadSetting, format!("joining a job also needs {}", missing.join(" and ")))
                    .fix("set FARSIDE_RANK, FARSIDE_SIZE, FARSIDE_ROOT and FARSIDE_JOB_KEY, or use `farside run`"))
            }
        }
    }

    /// A `SYSTEM` error that names this rank, for the time before errors are merged and placed.
    pub fn failure_to(&self, action: &str, cause: std::io::Error) -> Error {
        Error::system(format_args!("{action} on rank {} ({})", self.rank, host_name()), cause)
    }

    pub fn is_under_farside_run(&self) -> bool {
        matches!(self.source, Source::FarsideRun)
    }

    /// Whether rank 0 was listening before this rank learnt its address.
    pub fn has_ticket(&self) -> bool {
        matches!(self.source, Source::Manager(_) | Source::Embedder)
    }

    /// Ends the process if its PMI launcher has gone: nobody is left to read its output or to stop it.
    pub fn end_if_orphaned(&self) {
        if let Source::Manager(client) = &self.source {
            client.end_if_orphaned();
        }
    }

    /// The job is over for this rank. Unless the others know that, the launcher is left to end them.
    pub fn depart(&self, in_good_order: bool) {
        if let Source::Manager(client) = &self.source {
            client.give_back(in_good_order);
        }
    }
}

/// Whether the user or the program said which rank this is. That beats any launcher.
fn is_placed_by_hand(settings: &Settings) -> bool {
    let is_inherited = starter::has_farside_run();
    settings.list().filter(|(about, ..)| [RANK.about.name, SIZE.about.name].contains(&about.name)).any(
        |(.., origin)| match origin {
            Origin::Program => true,
            Origin::Default => false,
            _ => !is_inherited,
        },
    )
}
