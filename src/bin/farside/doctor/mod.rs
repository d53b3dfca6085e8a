//! `farside doctor`.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> farside::Result<std::process::ExitCode> {
    unimplemented!()
}
