//! The stable names, numbers and classes of errors. `docs/errors.md` explains each.

use std::fmt;

/// GASNet's five classes of error, which C callers see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorClass {
    /// The call came too early.
    NotInit = 10001,
    /// The machine, the network or a peer failed.
    Resource = 10002,
    /// The program or its settings asked for something wrong.
    BadArg = 10003,
    /// The call has to wait for something else to finish.
    NotReady = 10004,
    /// Ranks disagree about a collective call.
    BarrierMismatch = 10005,
}

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $number:literal, $name:literal, $class:ident;)*) => {
        /// The cause of an [`Error`](crate::Error). Names and numbers never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])* $variant = $number,)*
        }

        impl ErrorCode {
            /// Every code, in the order of their numbers.
            pub const ALL: &[ErrorCode] = &[$(ErrorCode::$variant,)*];

            /// The name that messages show, such as `OUT_OF_BOUNDS`.
            pub fn name(self) -> &'static str {
                match self {
                    $(ErrorCode::$variant => $name,)*
                }
            }

            /// The GASNet class that the code belongs to.
            pub fn class(self) -> ErrorClass {
                match self {
                    $(ErrorCode::$variant => ErrorClass::$class,)*
                }
            }
        }
    };
}

codes! {
    /// A setting has a value that it does not accept, or ranks disagree on it.
    BadSetting = 100, "BAD_SETTING", BadArg;
    /// An argument makes no sense for the call.
    BadArgument = 101, "BAD_ARGUMENT", BadArg;
    /// The job has no such rank.
    NoSuchRank = 102, "NO_SUCH_RANK", BadArg;
    /// An access leaves its slice or segment.
    OutOfBounds = 103, "OUT_OF_BOUNDS", BadArg;
    /// The segment has not been attached.
    NotAttached = 104, "NOT_ATTACHED", NotInit;
    /// The memory to free is not a live allocation.
    BadFree = 105, "BAD_FREE", BadArg;
    /// An atomic operation, signal or lock names a word that is not aligned to its size.
    Misaligned = 106, "MISALIGNED", BadArg;
    /// A thread asked for a lock that it holds.
    LockMisused = 107, "LOCK_MISUSED", BadArg;
    /// farside does not have the feature that the call asks for.
    Unsupported = 108, "UNSUPPORTED", BadArg;
    /// A message named a handler that its target has not registered.
    NoSuchHandler = 110, "NO_SUCH_HANDLER", BadArg;
    /// The handler index is in use, or none is left.
    HandlerTaken = 111, "HANDLER_TAKEN", BadArg;
    /// A message has too large a payload or too many arguments.
    MessageTooLarge = 112, "MESSAGE_TOO_LARGE", BadArg;
    /// The call may not be made inside a handler, or while a payload is being built in place.
    InHandler = 113, "IN_HANDLER", BadArg;
    /// A handler or the yield hook panicked.
    HandlerPanicked = 114, "HANDLER_PANICKED", Resource;
    /// A serde value does not encode or decode.
    BadValue = 115, "BAD_VALUE", BadArg;
    /// Messages that could not wait for room have outgrown `FARSIDE_MESSAGE_MEMORY`.
    BacklogFull = 116, "BACKLOG_FULL", Resource;
    /// The program's own error, from [`Error::other`](crate::Error::other).
    Program = 117, "PROGRAM", Resource;
    /// `FARSIDE_CHECK` found accesses that nothing orders, or another mistake that would give a wrong answer silently.
    DataRace = 118, "DATA_RACE", BadArg;
    /// Ranks gave one barrier different names.
    BarrierMismatch = 120, "BARRIER_MISMATCH", BarrierMismatch;
    /// Ranks made different collective calls, or one with different arguments.
    CollectiveMismatch = 121, "COLLECTIVE_MISMATCH", BarrierMismatch;
    /// This rank is still in another collective call.
    CollectiveInProgress = 122, "COLLECTIVE_IN_PROGRESS", NotReady;
    /// The team has been destroyed.
    TeamDestroyed = 123, "TEAM_DESTROYED", BadArg;

    /// The operating system refused a request.
    System = 200, "SYSTEM", Resource;
    /// A host's segments do not fit its memory, or a limit of its ranks.
    SegmentTooLarge = 201, "SEGMENT_TOO_LARGE", Resource;
    /// An allocation does not fit the segment.
    SegmentFull = 202, "SEGMENT_FULL", Resource;
    /// The conduit asked for cannot connect these ranks.
    ConduitUnusable = 203, "CONDUIT_UNUSABLE", Resource;
    /// A rank died, or left without finalizing.
    PeerLost = 204, "PEER_LOST", Resource;
    /// A forked child used its parent's job.
    Forked = 205, "FORKED", NotInit;
    /// A wait lasted longer than `FARSIDE_STALL_ABORT` allows.
    Stalled = 206, "STALLED", Resource;
    /// The program closed file descriptors that belong to the library.
    DescriptorsClosed = 207, "DESCRIPTORS_CLOSED", Resource;

    /// The program to run cannot be started.
    CannotStart = 300, "CANNOT_START", BadArg;
    /// Rank 0 cannot listen at the root address, or cannot be reached there.
    RootUnreachable = 301, "ROOT_UNREACHABLE", Resource;
    /// This rank and rank 0 have different job keys.
    WrongJobKey = 302, "WRONG_JOB_KEY", BadArg;
    /// Two processes claim one rank.
    RankTaken = 303, "RANK_TAKEN", BadArg;
    /// A rank never arrived.
    RankMissing = 304, "RANK_MISSING", Resource;
    /// Ranks run versions of farside that cannot talk to each other.
    VersionMismatch = 305, "VERSION_MISMATCH", Resource;
    /// The launcher cannot be reached.
    LauncherLost = 306, "LAUNCHER_LOST", Resource;
    /// A benchmark found that the data it moved was wrong.
    WrongData = 307, "WRONG_DATA", Resource;
    /// A host list cannot be read, is ambiguous, or is too long.
    BadHostList = 308, "BAD_HOST_LIST", BadArg;
    /// The hosts have fewer slots than the job has ranks.
    NotEnoughSlots = 309, "NOT_ENOUGH_SLOTS", BadArg;
    /// The launcher cannot start its part on a host, or has lost it.
    HostUnreachable = 310, "HOST_UNREACHABLE", Resource;
    /// Another launcher's PMI or PMIx service cannot be used.
    PmiFailed = 311, "PMI_FAILED", Resource;
    /// Another launcher started several tasks, and gave them no way to find each other.
    NoProcessManager = 312, "NO_PROCESS_MANAGER", BadArg;
    /// A benchmark of the fabric fell below its threshold.
    TooSlow = 313, "TOO_SLOW", Resource;
    /// `farside where` found no job to ask, or more than one.
    NoSuchJob = 314, "NO_SUCH_JOB", BadArg;

    /// libibverbs cannot be loaded.
    IbvNoLibrary = 400, "IBV_NO_LIBRARY", Resource;
    /// The kernel has no user-space verbs.
    IbvNoKernelSupport = 401, "IBV_NO_KERNEL_SUPPORT", Resource;
    /// The kernel has a device, but its node is missing.
    IbvNoDeviceNode = 402, "IBV_NO_DEVICE_NODE", Resource;
    /// The host has no HCA.
    IbvNoDevice = 403, "IBV_NO_DEVICE", Resource;
    /// No user-space driver matches the device.
    IbvNoProvider = 404, "IBV_NO_PROVIDER", Resource;
    /// The device node cannot be opened.
    IbvPermission = 405, "IBV_PERMISSION", Resource;
    /// The named device or port does not exist.
    IbvNoSuchPort = 406, "IBV_NO_SUCH_PORT", Resource;
    /// The port has no link.
    IbvPortDown = 407, "IBV_PORT_DOWN", Resource;
    /// The port waits for a subnet manager.
    IbvNoSubnetManager = 408, "IBV_NO_SUBNET_MANAGER", Resource;
    /// A RoCE port has no usable address.
    IbvNoGid = 409, "IBV_NO_GID", Resource;
    /// The device has no reliable-connection transport, or is iWARP.
    IbvUnsupportedDevice = 410, "IBV_UNSUPPORTED_DEVICE", Resource;
    /// The locked-memory limit is too low.
    IbvMemlock = 411, "IBV_MEMLOCK", Resource;
    /// Ports are up, but two ranks cannot exchange traffic.
    IbvUnreachable = 412, "IBV_UNREACHABLE", Resource;
    /// Small packets pass and full ones do not.
    IbvPathMtu = 413, "IBV_PATH_MTU", Resource;
    /// A verbs call, a work request or the device itself failed.
    IbvFailed = 414, "IBV_FAILED", Resource;

    /// No interface has a usable address, or none matches the one named.
    UdpNoAddress = 500, "UDP_NO_ADDRESS", Resource;
    /// No port in the range is free.
    UdpNoPort = 501, "UDP_NO_PORT", Resource;
    /// Datagrams do not pass between two hosts at init.
    UdpBlocked = 502, "UDP_BLOCKED", Resource;
    /// A peer has not answered for too long.
    UdpUnreachable = 503, "UDP_UNREACHABLE", Resource;
}

impl ErrorCode {
    /// The code's number.
    pub fn number(self) -> u32 {
        self as u32
    }

    pub(crate) fn from_number(number: u32) -> Option<ErrorCode> {
        ErrorCode::ALL.iter().copied().find(|code| code.number() == number)
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
