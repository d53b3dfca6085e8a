//! OpenSHMEM. `capi/c/shmem.c` has its typed calls, and passes each on to one of the few functions here, which
//! `capi/c/shmem_backend.h` declares. From the bottom up, the layers are `objects` and `calls`.

mod calls;
mod objects;
