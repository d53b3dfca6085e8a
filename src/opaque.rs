//! `Debug` for the public handles whose insides would tell a program nothing.

use std::fmt::{Debug, Formatter, Result};

use crate::raw::{Draft, RawTransfer, Waiter};
use crate::{
    Aggregator, Awaited, Buffer, Builder, Call, Fetch, Function, FunctionScope, GlobalMap, HandlerGuard, LockGuard,
    PendingBarrier, RemoteFunction, Reply, Request, Scope, Token, Transfer,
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
    Awaited<; O>,
    Call<; R>,
    Function<; A, R>,
    FunctionScope<'_>,
    Request<'_; A, R>,
    Draft<'_>,
    Fetch<'_; T>,
    GlobalMap<'_; K, V>,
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
