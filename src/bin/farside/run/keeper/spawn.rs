//! Finds the program, and starts one rank of it.
//!
//! `std::process::Command` cannot bind a child without copying this process's address space for it, and hands a file
//! that the kernel refuses to the shell. So a rank starts as `posix_spawn` would start it: in our memory, while we wait.

use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use farside::{ErrorCode, tools};
use rustix::fs::Access;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::Refusal;
use crate::run::assignment::Assignment;
use crate::run::binding::{self, Mask};
use crate::run::{signals, system};

const STACK_BYTES: usize = 128 << 10;

/// What all ranks have in common.
pub struct Program {
    path: CString,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    open_files: Rlimit,
    /// Signals that get their default action back, so that passing one on has its effect.
    reset: Vec<i32>,
    null: File,
    stack: Vec<u128>,
}

/// What differs from rank to rank.
pub struct RankSetup<'a> {
    pub rank: usize,
    pub cpus: Option<&'a [usize]>,
    /// The process group to join, instead of leading a new one.
    pub group: Option<Pid>,
    /// Standard output and error.
    pub output: [OwnedFd; 2],
}

impl Program {
    pub(super) fn find(assignment: &Assignment, open_files: Rlimit) -> Result<Program, Refusal> {
        let name = match &assignment.program {
            Some(name) => name.clone(),
            None => crate::own_program::path().into(),
        };
        let mut variables = assignment.environment();
        variables.retain(|name, _| name != "FARSIDE_ROOT" && name != "FARSIDE_LAUNCHER");
        let path = search(&name, variables.get(OsStr::new("PATH")))?;
        // So that no host starts a rank while another lacks the program.
        rustix::fs::access(&path, Access::EXEC_OK).map_err(|cause| explain(&path, &cause.into()))?;
        let arguments = [&name].into_iter().chain(&assignment.arguments).map(|argument| text(argument.as_bytes()));
        let environment = variables.iter().map(|(name, value)| text(&[name.as_bytes(), value.as_bytes()].join(&b'=')));
        Ok(Program {
            path: text(path.as_os_str().as_bytes())?,
            arguments: arguments.collect::<Result<_, _>>()?,
            environment: environment.collect::<Result<_, _>>()?,
            open_files,
            reset: [signals::passed_on(), vec![libc::SIGPIPE]].concat(),
            null: File::open("/dev/null").map_err(|cause| system("open /dev/null", cause))?,
            stack: Vec::with_capacity(STACK_BYTES / size_of::<u128>()),
        })
    }

    /// Adds one of the variables that [`find`](Program::find) leaves out.
    pub(super) fn set(&mut self, name: &str, value: &str) -> farside::Result<()> {
        self.environment.push(text(format!("{name}={value}").as_bytes())?);
        Ok(())
    }

    /// Returns once the rank runs the program. Only the main thread may call it: a rank is killed when the thread that
    /// started it ends.
    pub(super) fn spawn(&mut self, setup: RankSetup<'_>) -> Result<Pid, Refusal> {
        let rank = CString::new(format!("FARSIDE_RANK={}", setup.rank)).expect("a number has no NUL");
        let stack_top = self.stack.spare_capacity_mut().as_mut_ptr_range().end;
        let mut child = Child {
            program: self,
            setup: &setup,
            arguments: pointers(&self.arguments),
            environment: pointers(self.environment.iter().chain([&rank])),
            mask: setup.cpus.map(binding::mask),
            parent: process::getpid(),
            failure: None,
        };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child has called `execve` or `_exit`, so the child has the stack and
        // `child` to itself. It only makes system calls, and this process has no handler for an outside signal.
        let id = unsafe { libc::clone(Child::main, stack_top.cast(), flags, (&raw mut child).cast()) };
        let Some(id) = Pid::from_raw(id.max(0)) else {
            let summary = format!("cannot make a process for rank {}: {}", setup.rank, io::Error::last_os_error());
            let fix = "start fewer ranks, or raise the limit on processes (`ulimit -u`, or the cgroup's pids.max)";
            return Err(tools::error(ErrorCode::System, summary, Some(fix)).into());
        };
        let Some(failure) = child.failure else { return Ok(id) };
        let _ = process::waitpid(Some(id), WaitOptions::empty());
        Err(match failure {
            Failure::Prepare(cause) => system(&format!("prepare the process of rank {}", setup.rank), cause).into(),
            Failure::Execute(cause) => explain(Path::new(OsStr::from_bytes(self.path.as_bytes())), &cause),
        })
    }
}

/// All that the new process needs, made beforehand, since it may not allocate.
struct Child<'a> {
    program: &'a Program,
    setup: &'a RankSetup<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    mask: Option<Mask>,
    parent: Pid,
    failure: Option<Failure>,
}

enum Failure {
    Prepare(io::Error),
    Execute(io::Error),
}

impl Child<'_> {
    extern "C" fn main(child: *mut c_void) -> c_int {
        // SAFETY: `spawn` passes its `Child`, and does not touch it until this process has let go of our memory.
        let child = unsafe { &mut *child.cast::<Child<'_>>() };
        child.failure = Some(match child.prepare() {
            Err(cause) => Failure::Prepare(cause),
            Ok(()) => {
                // SAFETY: both lists end with a null pointer, and point at strings that `spawn` keeps alive.
                unsafe {
                    libc::execve(child.program.path.as_ptr(), child.arguments.as_ptr(), child.environment.as_ptr())
                };
                Failure::Execute(io::Error::last_os_error())
            }
        });
        127
    }

    fn prepare(&self) -> io::Result<()> {
        // The last resort, for when launcher and keeper are killed together.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(self.parent) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        process::setpgid(None, self.setup.group)?;
        if self.setup.rank != 0 {
            rustix::stdio::dup2_stdin(&self.program.null)?;
        }
        rustix::stdio::dup2_stdout(&self.setup.output[0])?;
        rustix::stdio::dup2_stderr(&self.setup.output[1])?;
        if let Some(mask) = &self.mask {
            // SAFETY: the size is that of the mask. A sandbox may refuse the call; the rank then runs unbound.
            unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) };
        }
        process::setrlimit(Resource::Nofile, self.program.open_files)?;
        self.program.reset.iter().copied().for_each(signals::reset);
        signals::set_mask(&signals::set(&[]));
        Ok(())
    }
}

fn text(bytes: &[u8]) -> farside::Result<CString> {
    CString::new(bytes).map_err(|cause| system("pass an argument or variable", cause))
}

fn pointers<'a>(strings: impl IntoIterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.into_iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

/// Looks a name up as a shell does. A file that cannot be executed is the answer only if there is no better one.
fn search(program: &OsStr, path: Option<&OsString>) -> Result<PathBuf, Refusal> {
    if program.as_bytes().contains(&b'/') {
        return Ok(program.into());
    }
    let directories = std::env::split_paths(path.map_or(OsStr::new("/usr/bin:/bin"), OsString::as_os_str));
    let files = directories.map(|directory| directory.join(program)).filter(|file| file.is_file());
    files.min_by_key(|file| rustix::fs::access(file, Access::EXEC_OK).is_err()).ok_or_else(|| {
        let name = Path::new(program);
        let fix = name.is_file().then(|| format!("for the file in this directory, write ./{}", name.display()));
        cannot_start(name, "it is not in PATH", fix.as_deref(), 127)
    })
}

fn explain(path: &Path, cause: &io::Error) -> Refusal {
    match cause.raw_os_error().unwrap_or(0) {
        libc::ENOENT if path.exists() => {
            cannot_start(path, "its interpreter or dynamic loader does not exist", None, 126)
        }
        libc::ENOENT | libc::ENOTDIR => cannot_start(path, "there is no such file", None, 127),
        libc::EACCES if path.is_dir() => cannot_start(path, "it is a directory", None, 126),
        libc::EACCES => cannot_start(path, "there is no permission to execute it", None, 126),
        libc::ENOEXEC => cannot_start(path, "it is neither a program for this machine nor a #! script", None, 126),
        _ => cannot_start(path, &cause.to_string(), None, 126),
    }
}

fn cannot_start(path: &Path, reason: &str, fix: Option<&str>, status: u8) -> Refusal {
    Refusal(tools::error(ErrorCode::CannotStart, format!("cannot start {path:?}: {reason}"), fix), status)
}
