//! Which thread may reach the segments that the program's own pointers cannot name.

use std::cell::Cell;

use super::segments::SegmentTable;

thread_local! {
    /// The table whose private segments this thread may reach now, if any.
    static PERMITTED: Cell<*const SegmentTable> = const { Cell::new(std::ptr::null()) };
}

/// While it lives, this thread may reach a job's [private](super::segments::Span::is_private) segments, or else none.
/// Whatever runs the program's code in the middle of a call takes the access away for that time.
pub(crate) struct PrivateAccess(*const SegmentTable);

impl PrivateAccess {
    #[inline]
    pub fn grant(table: &SegmentTable) -> PrivateAccess {
        PrivateAccess(PERMITTED.replace(table))
    }

    #[inline]
    pub fn suspend() -> PrivateAccess {
        PrivateAccess(PERMITTED.replace(std::ptr::null()))
    }

    #[inline]
    pub fn is_granted_to(table: &SegmentTable) -> bool {
        std::ptr::eq(PERMITTED.get(), table)
    }

    pub fn is_granted() -> bool {
        !PERMITTED.get().is_null()
    }
}

impl Drop for PrivateAccess {
    #[inline]
    fn drop(&mut self) {
        PERMITTED.set(self.0);
    }
}
