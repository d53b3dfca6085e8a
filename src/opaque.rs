//! `Debug` for the public handles whose insides would tell a program nothing.

use std::fmt::{Debug, Formatter, Result};

use crate::raw::{Draft, RawTransfer, Waiter};
use crate::{
    Aggregator, Buffer, Builder, Fetch, HandlerGuard, LockGuard, PendingBarrier, RemoteFunction, Reply, Scope, Token,
    Transfer,
};

macro_rules! opaque {
    ($($name:ident $(<$($lifetime:lifetime),* $(; $($parameter:ident),*)?>)?,)*) => {$(
        impl $($(<$($parameter),*>)?)? Debug for $name $(<$($lifetime,)* $($($parameter),*)?>)? {
            fn fmt(&self, f: &mut Formatter<'_>) -> Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque! {
    Aggregator<'_; T>,
    Buffer<'_; T>,
    Builder,
    Draft<'_>,
    Fetch<'_; T>,
    HandlerGuard<'_>,
    LockGuard<'_>,
    PendingBarrier<'_>,
    RawTransfer,
    RemoteFunction<'_; A, R>,
    Reply<'_; R>,
    Scope<'_, '_>,
    Token<'_>,
    Transfer<'_; T>,
    Waiter<'_>,
}
