//! The GASNet-EX and GASNet-1 interfaces for C, on top of farside.

mod tools;
