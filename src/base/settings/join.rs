//! The part of the table of settings that concerns forming a job.

use super::{About, Entry, Setting, parse};

pub(super) const ALL: &[&dyn Entry] = &[&NEIGHBOURHOOD_SIZE, &PMIX_LIBRARY];

pub(crate) const NEIGHBOURHOOD_SIZE: Setting<Option<usize>> = Setting {
    about: About {
        name: "FARSIDE_NEIGHBOURHOOD_SIZE",
        default: "auto",
        accepts: "auto, or a whole number from 1",
        meaning: "The most ranks that share memory. A host's ranks are cut, in order, into groups of this many, which \
                  reach each other through the network conduit. `auto` is the whole host.",
    },
    parse: |text| parse::auto_or(text, |text| parse::number(text, 1..=usize::MAX)),
};

pub(crate) const PMIX_LIBRARY: Setting<Option<String>> = Setting {
    about: About {
        name: "FARSIDE_PMIX_LIBRARY",
        default: "",
        accepts: "a path",
        meaning: "The libpmix to load under Open MPI's `mpirun` or `srun --mpi=pmix`. Unset, it is `libpmix.so.2` on \
                  the search path, or else the one that the launcher has loaded.",
    },
    parse: parse::optional_text,
};
