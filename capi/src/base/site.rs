//! The place in a client's source that made a call, which `farside where` shows.
//!
//! The headers pass a string literal. Reports need it after the call has returned, and by then the client may have
//! unloaded the shared object that holds it. So each text is copied once, and found again by the literal's address.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

/// No page is smaller.
const PAGE: usize = 4096;
const SLOTS: usize = 1024;

/// The copy that was last used for an address, by the address's low bits.
static RECENT: [AtomicPtr<Copied>; SLOTS] = [const { AtomicPtr::new((&raw const NOTHING).cast_mut()) }; SLOTS];
static NOTHING: Copied = Copied { literal: 0, text: c"", ending_at: 0, ending: 0 };

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Site(*const c_char);

struct Copied {
    /// The address of the client's text.
    literal: usize,
    text: &'static CStr,
    /// The aligned word that holds the last digit of the line, and where that lies. If another object is loaded in the
    /// place of the first, it tells their texts apart.
    ending_at: usize,
    ending: u64,
}

impl Site {
    #[inline(always)]
    pub fn during<T>(self, call: impl FnOnce() -> T) -> T {
        // SAFETY: a slot always holds a static or leaked value.
        let copied = unsafe { &*self.slot().load(Acquire) };
        // SAFETY: the word is on the page that the client's text starts on.
        let is_same = copied.literal == self.0.addr() && unsafe { self.word_at(copied.ending_at) } == copied.ending;
        farside::raw::with_call_site(if is_same { copied.text } else { self.copy() }, call)
    }

    #[inline(always)]
    fn slot(self) -> &'static AtomicPtr<Copied> {
        &RECENT[self.0.addr() % SLOTS]
    }

    /// # Safety
    /// `address` is aligned, and lies on the same page as the start of the text.
    #[inline(always)]
    unsafe fn word_at(self, address: usize) -> u64 {
        // SAFETY: the caller's promise. The word may reach beyond the text, which a volatile read is allowed to.
        unsafe { self.0.with_addr(address).cast::<u64>().read_volatile() }
    }

    #[cold]
    fn copy(self) -> &'static CStr {
        static ALL: Mutex<BTreeMap<(usize, &CStr), &Copied>> = Mutex::new(BTreeMap::new());
        // SAFETY: only C makes a site, and the headers always give a literal.
        let (literal, text) = (self.0.addr(), unsafe { CStr::from_ptr(self.0) });
        let ending_at = (literal + text.count_bytes().saturating_sub(1)).min(literal | (PAGE - 1)) & !7;
        // SAFETY: it has just been aligned, and kept to that page.
        let ending = unsafe { self.word_at(ending_at) };
        let mut all = ALL.lock();
        let known = all.get(&(literal, text)).copied().filter(|known| known.ending == ending);
        let copied = known.unwrap_or_else(|| {
            let copied = &*Box::leak(Box::new(Copied { literal, text: Box::leak(text.into()), ending_at, ending }));
            all.insert((literal, copied.text), copied);
            copied
        });
        self.slot().store(std::ptr::from_ref(copied).cast_mut(), Release);
        copied.text
    }
}
