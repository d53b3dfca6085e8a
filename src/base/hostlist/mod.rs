//! Host lists, in the forms that launchers and schedulers write.
