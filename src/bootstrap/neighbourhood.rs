//! The ranks that share memory, and how they come to: the lowest makes a memfd and hands it to the others over an
//! abstract Unix socket, checked by user id and job key.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::SendFlags;

use super::control::Control;
use super::files;
use super::key::{Key, Proof};
use super::link::accept;
use crate::base::descriptors::{Guarded, move_high};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::memory::{self, Mapping};
use crate::base::process::peer_user;

/// A host's ranks or, with shared memory off, one rank alone.
pub(crate) struct Neighbourhood {
    /// In order. The first is the leader.
    pub ranks: Vec<usize>,
    /// This rank's place in `ranks`.
    pub index: usize,
    /// The leader's socket.
    pub name: String,
    /// On the leader.
    listener: Option<Guarded<UnixListener>>,
}

impl Neighbourhood {
    /// The leader starts to listen, so a gather must come before the first [`share`](Neighbourhood::share). `secret` is
    /// the job's, and keeps another user from guessing the socket's name.
    pub fn new(rank: usize, ranks: Vec<usize>, secret: &Key) -> Result<Neighbourhood> {
        let (index, name) =
            (ranks.partition_point(|&other| other < rank), secret.name("memory", &ranks[0].to_le_bytes()));
        let listen = || {
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
            listener.set_nonblocking(true).map(|()| Guarded::new(listener))
        };
        let listener = (index == 0 && ranks.len() > 1).then(listen).transpose();
        Ok(Neighbourhood {
            listener: listener.map_err(|cause| Error::system("open a Unix socket", cause))?,
            ranks,
            index,
            name,
        })
    }

    /// Collective over the job: maps `length` bytes of zeroed memory, the same in the whole neighbourhood. It is made
    /// of as many files as the leader's `stripes`, or of one if a neighbour has too few descriptors for those.
    pub fn share(&self, control: &Control, label: &str, length: usize, stripes: usize) -> Result<Mapping> {
        let length = memory::whole_pages(length.max(1));
        let (mapping, mapped) = self.try_to_share(control, label, length, stripes, false)?;
        if !mapped.contains(&false) {
            return Neighbourhood::require_all(control, mapping, &mapped);
        }
        drop(mapping);
        // Nobody may ask again while a leader still hands out the first files.
        control.agree(Ok(()))?;
        let stripes = if self.ranks.iter().all(|&rank| mapped[rank]) { stripes } else { 1 };
        let (mapping, mapped) = self.try_to_share(control, label, length, stripes, true)?;
        Neighbourhood::require_all(control, mapping, &mapped)
    }

    /// Also says which of the job's ranks have their mapping. Too few descriptors for the files that a leader sends
    /// are an error only if this try `is_last`.
    fn try_to_share(
        &self,
        control: &Control,
        label: &str,
        length: usize,
        stripes: usize,
        is_last: bool,
    ) -> Result<(Option<Mapping>, Vec<bool>)> {
        if self.ranks.len() == 1 {
            let mapping = Mapping::unshared(label, length, stripes);
            let mapped = control.agree(mapping.as_ref().map(|_| true).map_err(Error::clone))?;
            return Ok((Some(mapping?), mapped));
        }
        let file = if self.index == 0 {
            memory::create_stripes(label, length, stripes).map(Some)
        } else {
            self.fetch(control, is_last)
        };
        let mapping = file.as_ref().map_err(Error::clone).and_then(|file| {
            // A neighbour without a file leaves it to the leader to say why.
            file.as_ref().map(|file| Mapping::striped(file, length)).transpose()
        });
        let outcome = mapping.as_ref().map(Option::is_some).map_err(Error::clone);
        let mapped = match &self.listener {
            Some(listener) => {
                let (file, mut callers) = (file.ok().flatten(), Vec::new());
                let refuse = |cause| drop(control.fail(control.failure_to("accept a neighbour", cause)));
                control.agree_while(outcome, &mut || {
                    self.hand_out(listener, &mut callers, control.key(), file.as_deref().unwrap_or_default(), refuse)
                })?
            }
            None => control.agree(outcome)?,
        };
        Ok((mapping?, mapped))
    }

    fn require_all(control: &Control, mapping: Option<Mapping>, mapped: &[bool]) -> Result<Mapping> {
        match (mapping, mapped.iter().position(|&mapped| !mapped)) {
            (Some(mapping), None) => Ok(mapping),
            (_, rank) => Err(control.confirm(Error::new(
                ErrorCode::System,
                format!("rank {} did not get its host's shared memory", rank.unwrap_or(control.rank())),
            ))),
        }
    }

    fn hand_out(
        &self,
        listener: &UnixListener,
        callers: &mut Vec<UnixStream>,
        key: &Key,
        files: &[OwnedFd],
        refuse: impl Fn(io::Error),
    ) {
        // Each caller is answered before the next is accepted, so that a large host needs few descriptors.
        let waiting = std::mem::take(callers).into_iter();
        let accepted =
            std::iter::from_fn(|| accept(listener).map_err(&refuse).ok()?.map(move_high).map(UnixStream::from));
        for mut caller in waiting.chain(accepted.filter(is_same_user)) {
            let mut proof = Proof::default();
            match caller.read(&mut proof) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => callers.push(caller),
                Ok(_) if key.verify("neighbour", self.name.as_bytes(), &proof) => send_files(&caller, files),
                _ => {}
            }
        }
    }

    fn fetch(&self, control: &Control, is_last: bool) -> Result<Option<Vec<OwnedFd>>> {
        let connect = || UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.name)?);
        let stream = match connect() {
            Ok(stream) => move_high(stream),
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            Err(cause) => return Err(Error::system("reach the host's first rank", cause)),
        };
        if !is_same_user(&stream) {
            return Err(Error::new(ErrorCode::ConduitUnusable, "the host's first rank belongs to another user")
                .fix("run every rank as one user, or set FARSIDE_SHARED_MEMORY=off"));
        }
        let proof = control.key().prove("neighbour", self.name.as_bytes());
        let _ = rustix::net::send(&stream, &proof, SendFlags::NOSIGNAL);
        control.await_socket(stream.as_fd())?;
        receive_files(&stream).or_else(|shortage| if is_last { Err(shortage) } else { Ok(None) })
    }
}

fn is_same_user(stream: &UnixStream) -> bool {
    peer_user(stream) == Some(rustix::process::geteuid())
}

fn send_files(stream: &UnixStream, files: &[OwnedFd]) {
    let _ = files::send(stream, &[0], &files.iter().map(AsFd::as_fd).collect::<Vec<_>>());
}

/// `None` if the leader sent no file, or has gone.
fn receive_files(stream: &UnixStream) -> Result<Option<Vec<OwnedFd>>> {
    let (_, files) = files::receive(stream, &mut [0]).unwrap_or((0, Some(Vec::new())));
    let files = files.ok_or_else(|| Error::system("receive the host's shared memory", rustix::io::Errno::MFILE))?;
    Ok(Some(files).filter(|files| !files.is_empty()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rustix::process::Uid;

    use super::*;

    /// Whether a caller that runs as `user` is given the memory, with a proof that is right or spoilt.
    fn is_served(user: Option<u32>, spoilt: bool) -> bool {
        let key = Key::new(b"key");
        let leader = Neighbourhood::new(0, vec![0, 1], &Key::new(&super::super::key::nonce().unwrap())).unwrap();
        let (name, file) = (leader.name.clone(), memory::create("farside-test", 4096).unwrap());
        let mut proof = key.prove("neighbour", name.as_bytes());
        proof[0] ^= u8::from(spoilt);
        let call = move || {
            // The kernel keeps a user for each thread.
            user.map(Uid::from_raw).inspect(|&user| rustix::thread::set_thread_uid(user).unwrap());
            let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
            stream.write_all(&proof).map(|()| stream).unwrap()
        };
        let stream = std::thread::spawn(call).join().unwrap();
        leader.hand_out(leader.listener.as_ref().unwrap(), &mut Vec::new(), &key, &[file], |cause| panic!("{cause}"));
        receive_files(&stream).unwrap().is_some()
    }

    #[test]
    fn memory_goes_only_to_a_caller_that_proves_the_job_key() {
        assert!(is_served(None, false) && !is_served(None, true));
    }

    #[test]
    #[ignore = "system test: needs root, to become another user"]
    fn another_user_gets_no_memory_even_with_the_job_key() {
        assert!(!is_served(Some(65534), false));
    }
}
