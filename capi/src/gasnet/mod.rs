//! GASNet-EX and GASNet-1. From the bottom up, the layers are `objects`, `completion`, `calls` and `start`.

mod calls;
mod completion;
mod objects;
mod start;
