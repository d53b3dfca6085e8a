//! The table of a rank's handlers.

use std::sync::{Arc, OnceLock};

use super::token::{Message, Token};
use super::typed::{TYPED, Typed};
use crate::base::error::{Error, ErrorCode, Result};

/// The index of a handler, from 1 to 255. Ranks that register the same handlers in the same order get the same indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handler(u8);

impl Handler {
    /// Names the handler at a fixed index, for [`Job::register_at`](crate::Job::register_at).
    #[inline]
    pub const fn at(index: u8) -> Handler {
        Handler(index)
    }

    /// The index, which a message can carry as an argument.
    #[inline]
    pub const fn index(self) -> u8 {
        self.0
    }
}

pub(crate) type Function = Box<dyn Fn(Token<'_>, Message<'_>) -> Result<()> + Send + Sync>;

pub(crate) struct Handlers {
    table: [OnceLock<Function>; 256],
    pub typed: Arc<Typed>,
}

impl Handlers {
    pub fn new() -> Handlers {
        let (mut table, typed) = ([const { OnceLock::new() }; 256], Arc::new(Typed::default()));
        let functions = typed.clone();
        let handle: Function = Box::new(move |token, message| functions.handle(token, message));
        table[usize::from(TYPED.0)] = handle.into();
        Handlers { table, typed }
    }

    /// Index 0 asks for the highest free one.
    pub fn register(&self, wanted: Handler, mut function: Function) -> Result<Handler> {
        let candidates = if wanted.0 == 0 { 1..=u8::MAX } else { wanted.0..=wanted.0 };
        for index in candidates.rev() {
            match self.table[usize::from(index)].set(function) {
                Ok(()) => return Ok(Handler(index)),
                Err(refused) => function = refused,
            }
        }
        Err(Error::new(
            ErrorCode::HandlerTaken,
            match wanted.0 {
                0 => "all 255 handler indices are in use".to_owned(),
                index => format!("handler {index} is already registered"),
            },
        ))
    }

    #[inline(always)]
    pub fn get(&self, handler: Handler) -> Option<&Function> {
        self.table[usize::from(handler.0)].get()
    }
}
