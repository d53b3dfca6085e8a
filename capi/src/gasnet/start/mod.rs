//! Reading GASNet's variables, starting ranks and making the client.

mod init;
mod spawn;
mod variables;
