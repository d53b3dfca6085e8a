//! The kinds of operation that reports, statistics and traces tell apart.

macro_rules! kinds {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Kind {
            $($variant,)*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Kind::$variant => $name,)*
                }
            }
        }
    };
}

kinds! {
    Put "put",
    Get "get",
    StridedPut "strided put",
    StridedGet "strided get",
    Atomic "atomic",
    Signal "signal",
    Lock "lock",
    Message "message",
    Call "call",
    Barrier "barrier",
    Alloc "alloc",
    Free "free",
    Attach "attach",
    Finalize "finalize",
    Register "register",
    Quiesce "quiesce",
    Split "split",
    Destroy "destroy",
    Broadcast "broadcast",
    Reduce "reduce",
    AllReduce "all-reduce",
    Scan "scan",
    Gather "gather",
    AllGather "all-gather",
    Scatter "scatter",
    AllToAll "all-to-all",
}
