//! The ibv conduit, as `farside doctor` sees it.
