//! Teams, and the collectives on them.
