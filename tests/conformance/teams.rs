//! Making, using and destroying teams.
