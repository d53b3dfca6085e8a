//! Active messages: the handler table, requests, replies and tokens.

pub(crate) mod calls;
pub(crate) mod cascade;
mod context;
mod dispatch;
mod draft;
mod frame;
mod handlers;
mod send;
mod token;
pub(crate) mod typed;

pub use context::HandlerGuard;
pub(crate) use context::{
    forget_guards, in_operator, may_run_handlers, may_yield, require_outside_callbacks, require_outside_handlers,
    require_polling, without_yielding,
};
pub(crate) use dispatch::dispatch;
pub use draft::Draft;
pub use frame::MAX_ARGS;
pub use handlers::Handler;
pub(crate) use handlers::Handlers;
pub(crate) use send::{Host, Patience, Sender, Undelivered};
pub use token::{Message, Token, duplicate_token};
