//! `Debug` for the public handles whose insides would tell a program nothing.

use std::fmt::{Debug, Formatter, Result};

use crate::raw::{Draft, RawTransfer, Waiter};
use crate::{
    Aggregator, Buffer, Builder, Call, CallContext, Fetch, Function, FunctionScope, GlobalMap, HandlerGuard, LockGuard,
    OperationFuture, PendingBarrier, RemoteFunction, Reply, Scope, Token, Transfer,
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
    OperationFuture<; O>,
    Call<; R>,
    Function<; A, R>,
    FunctionScope<'_>,
    CallContext<'_; A, R>,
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
