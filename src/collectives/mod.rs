//! Teams, and the collectives on them.

mod blocking;
mod nonblocking;
pub mod ops;
mod pending;
mod protocol;
mod reduction;
mod split;
mod team;
mod values;
mod varying;

pub use self::pending::Pending;
pub use self::reduction::Reduction;
pub use self::team::Team;
