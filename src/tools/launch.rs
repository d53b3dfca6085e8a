//! Host lists and the settings of `farside run`.
