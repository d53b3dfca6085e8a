//! Registering a client's handlers, and calling them.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use farside::{Handler, MAX_ARGS, Message, Token};
use parking_lot::Mutex;

use crate::base::abi::{Flags, Out, Rank, array, flag, table};
use crate::base::error::{OrEndJob, Result, fatal, fault, given, status, valid};
use crate::base::job::job;
use crate::base::sanitizer;
use crate::gasnet::objects::client::client;
use crate::gasnet::objects::endpoint::{Endpoint, MOST_ENDPOINTS};
use crate::gasnet::objects::team::Ends;

/// `GEX_AM_INDEX_BASE`.
pub const FIRST_INDEX: u8 = 128;

/// In place of the number of arguments, which GASNet-1 does not give, and nor does it give the form.
const UNKNOWN: c_uint = c_uint::MAX;

type Table = [OnceLock<Entry>; 256];

/// By endpoint.
static TABLES: [OnceLock<Box<Table>>; MOST_ENDPOINTS] = [const { OnceLock::new() }; MOST_ENDPOINTS];

/// `gex_AM_Entry_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    index: u8,
    function: *const c_void,
    flags: Flags,
    argument_count: c_uint,
    data: *const c_void,
    name: *const c_char,
}

// SAFETY: the function is code, and the other pointers are only handed back.
unsafe impl Send for Entry {}
// SAFETY: as above.
unsafe impl Sync for Entry {}

/// `gasnet_handlerentry_t`.
#[repr(C)]
pub struct LegacyEntry {
    index: u8,
    function: *const c_void,
}

/// What a `gex_Token_t` points at while its handler runs.
pub struct Context<'a> {
    /// `None` once the handler has replied, or if it may not.
    pub token: Option<Token<'a>>,
    entry: &'static Entry,
    pub source: usize,
    pub ends: Ends,
    is_request: bool,
    is_long: bool,
}

#[derive(Clone, Copy)]
pub struct Payload {
    pub address: usize,
    pub length: usize,
    pub is_long: bool,
}

/// An endpoint that has no handler at an index uses the first endpoint's.
pub fn find(endpoint: u16, index: u16) -> Option<&'static Entry> {
    let on = |endpoint: u16| TABLES.get(usize::from(endpoint))?.get()?.get(usize::from(index))?.get();
    on(endpoint).or_else(|| on(0))
}

/// Calls `$function` with the `$leading` arguments, which have the types `$types`, and then each of `$args`.
macro_rules! call {
    ($function:expr, $types:tt, $leading:tt, $args:expr) => {
        call!(@ $function, $types, $leading, $args, [], [a b c d e f g h i j k l m n o p], {})
    };
    (@ $function:expr, $types:tt, $leading:tt, $args:expr, [$($named:ident)*], [$next:ident $($rest:ident)*], {$($arms:tt)*}) => {
        call!(@ $function, $types, $leading, $args, [$($named)* $next], [$($rest)*],
            {$($arms)* [$($named),*] => call!(@with $function, $types, $leading, $($named)*),})
    };
    (@ $function:expr, $types:tt, $leading:tt, $args:expr, [$($named:ident)*], [], {$($arms:tt)*}) => {
        match *$args {
            $($arms)*
            [$($named,)* ..] => call!(@with $function, $types, $leading, $($named)*),
        }
    };
    (@with $function:expr, ($($type:ty),*), ($($leading:expr),*), $($named:ident)*) => {
        std::mem::transmute::<*const c_void, extern "C" fn($($type,)* $(call!(@word $named)),*)>($function)($($leading,)* $($named as i32),*)
    };
    (@word $named:ident) => { i32 };
}

impl Entry {
    /// Has farside deliver its messages. Short ones whose arguments fit in registers get code for just that form.
    fn listen(&'static self) -> farside::Result<()> {
        if sanitizer::is_present() {
            let deliver = move |token: Token<'_>, message: Message<'_>| {
                sanitizer::calling_back(|| self.receive(token, message));
                Ok(())
            };
            return job().register_at(Handler::at(self.index), deliver).map(drop);
        }
        match self.argument_count {
            _ if self.flags & flag::AM_SHORT == 0 => self.listen_for::<{ usize::MAX }>(),
            0 => self.listen_for::<0>(),
            1 => self.listen_for::<1>(),
            2 => self.listen_for::<2>(),
            3 => self.listen_for::<3>(),
            4 => self.listen_for::<4>(),
            5 => self.listen_for::<5>(),
            _ => self.listen_for::<{ usize::MAX }>(),
        }
    }

    fn listen_for<const COUNT: usize>(&'static self) -> farside::Result<()> {
        let deliver = move |token: Token<'_>, message: Message<'_>| {
            if message.args().len() == COUNT && message.payload().is_empty() && message.landed().is_none() {
                let is_request = token.is_request();
                self.call(token, (is_request, Ends::FIRST), None, message.args());
            } else {
                self.receive(token, message);
            }
            Ok(())
        };
        job().register_at(Handler::at(self.index), deliver).map(drop)
    }

    #[inline(never)]
    fn receive(&'static self, token: Token<'_>, message: Message<'_>) {
        let payload = match (message.landed(), message.payload()) {
            (Some(landed), _) => {
                // The only segment of its own that a rank has not mapped is its address space.
                let mapped = job().local_address(landed).or_end_job();
                let address = mapped.map_or(landed.offset() as usize, |bytes| bytes.cast::<u8>() as usize);
                Some(Payload { address, length: landed.len(), is_long: true })
            }
            (None, []) => None,
            (None, bytes) => Some(Payload { address: bytes.as_ptr() as usize, length: bytes.len(), is_long: false }),
        };
        let is_request = token.is_request();
        self.run(token, (is_request, Ends::FIRST), payload, message.args());
    }

    /// `role` says whether the handler sees a request, and between which endpoints.
    #[inline(always)]
    pub fn run(&'static self, token: Token<'_>, role: (bool, Ends), payload: Option<Payload>, args: &[u32]) {
        let form = if payload.is_some() { flag::AM_MEDLONG } else { flag::AM_SHORT };
        if (self.flags & form == 0 || self.argument_count as usize != args.len()) && self.argument_count != UNKNOWN {
            self.refuse(token.source(), payload.is_some(), args.len());
        }
        self.call(token, role, payload, args);
    }

    #[inline(always)]
    fn call(&'static self, token: Token<'_>, (is_request, ends): (bool, Ends), payload: Option<Payload>, args: &[u32]) {
        let (source, is_long) = (token.source(), payload.is_some_and(|payload| payload.is_long));
        let mut context =
            Context { token: is_request.then_some(token), entry: self, source, ends, is_request, is_long };
        let context = (&raw mut context).cast::<c_void>();
        // SAFETY: the client registered a function of the form that it sends to it, as far as that could be checked.
        unsafe {
            match payload {
                None => call!(self.function, (*mut c_void), (context), args),
                Some(Payload { address, length, .. }) => {
                    call!(self.function, (*mut c_void, usize, usize), (context, address, length), args)
                }
            }
        }
    }

    #[cold]
    fn refuse(&self, source: usize, has_payload: bool, count: usize) -> ! {
        let (index, with) = (self.index, if has_payload { "a payload" } else { "no payload" });
        fatal!(BadArgument, "rank {source} sent {count} arguments and {with} to handler {index}, which takes others")
    }
}

/// Registers all of the entries or none, and gives each whose index is 0 the highest free one.
fn register(endpoint: u16, entries: &mut [Entry]) -> Result<()> {
    static REGISTERING: Mutex<()> = Mutex::new(());
    let _alone = REGISTERING.lock();
    let table = TABLES[usize::from(endpoint)].get_or_init(|| Box::new([const { OnceLock::new() }; 256]));
    let mut is_taken = table.each_ref().map(|entry| entry.get().is_some());
    for Entry { index, function, .. } in entries.iter() {
        if function.is_null() || (1..FIRST_INDEX).contains(index) {
            return Err(fault!(
                BadArgument,
                "handler {index} needs a function, and an index of 0 or {FIRST_INDEX} to 255"
            ));
        }
        if *index != 0 && std::mem::replace(&mut is_taken[usize::from(*index)], true) {
            return Err(fault!(HandlerTaken, "handler {index} is already registered"));
        }
    }
    let mut free = (FIRST_INDEX..=u8::MAX).rev().filter(|&index| !is_taken[usize::from(index)]);
    let indices: Option<Vec<u8>> =
        entries.iter().map(|entry| if entry.index == 0 { free.next() } else { Some(entry.index) }).collect();
    let indices = indices.ok_or_else(|| fault!(HandlerTaken, "all indices from {FIRST_INDEX} to 255 are in use"))?;
    for (entry, index) in entries.iter_mut().zip(indices) {
        entry.index = index;
        let entry = table[usize::from(index)].get_or_init(|| *entry);
        // The other endpoints' messages come in envelopes.
        if endpoint == 0 {
            entry.listen()?;
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_EP_RegisterHandlers(endpoint: Option<&Endpoint>, table: *mut Entry, count: usize) -> c_int {
    status(|| {
        let endpoint = given(endpoint)?;
        endpoint.require_messages()?;
        // SAFETY: the caller gives `count` entries. They are read as a whole, and only an index of 0 is written.
        let mut entries = unsafe { array(table, count) }.to_vec();
        let is_complete = |entry: &&Entry| {
            let has = |flags| entry.flags & flags != 0;
            has(flag::AM_SHORT) != has(flag::AM_MEDLONG)
                && has(flag::AM_REQREP)
                && entry.argument_count as usize <= MAX_ARGS
        };
        if let Some(Entry { index, .. }) = entries.iter().find(|entry| !is_complete(entry)) {
            let needs = "flags for its form and for request or reply";
            return Err(fault!(BadArgument, "handler {index} needs {needs}, and at most {MAX_ARGS} arguments"));
        }
        register(endpoint.index, &mut entries)?;
        for (place, entry) in entries.iter().enumerate() {
            // SAFETY: as above.
            unsafe {
                if (*table.add(place)).index == 0 {
                    (*table.add(place)).index = entry.index;
                }
            }
        }
        Ok(())
    })
}

/// # Safety
/// The table has `count` entries.
pub unsafe fn register_legacy(first: *mut LegacyEntry, count: c_int) -> Result<()> {
    // SAFETY: the caller's promise.
    let table = unsafe { table(first, count) }?;
    let (flags, none) = (flag::AM_SHORT | flag::AM_MEDLONG | flag::AM_REQREP, std::ptr::null());
    let complete = |&LegacyEntry { index, function }| Entry {
        index,
        function,
        flags,
        argument_count: UNKNOWN,
        data: none,
        name: none.cast(),
    };
    let mut entries: Vec<Entry> = table.iter().map(complete).collect();
    register(0, &mut entries)?;
    table
        .iter_mut()
        .zip(entries)
        .filter(|(given, _)| given.index == 0)
        .for_each(|(given, entry)| given.index = entry.index);
    Ok(())
}

/// `gex_Token_Info_t`.
#[repr(C)]
struct TokenInfo {
    source: Rank,
    endpoint: &'static Endpoint,
    entry: &'static Entry,
    is_request: c_int,
    is_long: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn gex_Token_Info(context: Option<&Context<'_>>, info: Out<TokenInfo>, _: c_uint) -> c_uint {
    const ALL_QUERIES: c_uint = 0x1f;
    let &Context { entry, source, ends, is_request, is_long, .. } = valid(context);
    let (source, endpoint) = (source as Rank, valid(client().endpoints.get(ends.local)));
    info.set(TokenInfo { source, endpoint, entry, is_request: is_request.into(), is_long: is_long.into() });
    ALL_QUERIES
}
