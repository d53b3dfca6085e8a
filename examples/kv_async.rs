//! A key-value service on tokio, with thousands of calls in flight: `kv_async`.

use std::collections::HashMap;

use farside::{Error, Function, SharedJob};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

const CLIENTS: usize = 2000;

#[derive(Serialize, Deserialize)]
enum Command {
    Set(String, Vec<u8>),
    Take(String),
}

/// The service's own error, which reaches the caller as a value.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct NoSuchKey(String);

type Store = Function<Command, Result<Vec<u8>, NoSuchKey>>;

async fn client(job: SharedJob, store: Store, number: usize) -> farside::Result<()> {
    let (key, owner) = (format!("{}/{number}", job.rank()), number % job.size());
    let value = vec![number as u8; number % 100];
    assert_eq!(store.start_call(owner, &Command::Set(key.clone(), value.clone()))?.await?, Ok(Vec::new()));
    assert_eq!(store.start_call(owner, &Command::Take(key.clone()))?.await?, Ok(value));
    assert_eq!(store.start_call(owner, &Command::Take(key.clone()))?.await?, Err(NoSuchKey(key)));
    Ok(())
}

fn main() -> farside::Result<()> {
    farside::start_ranks(4)?;
    let job = SharedJob::from(farside::init()?);
    let mut entries = HashMap::new();
    let store: Store = job.function(move |_, command| {
        Ok(match command {
            Command::Set(key, value) => Ok(entries.insert(key, value).unwrap_or_default()),
            Command::Take(key) => entries.remove(&key).ok_or(NoSuchKey(key)),
        })
    })?;

    tokio::runtime::Runtime::new().map_err(Error::other)?.block_on(async {
        let clients: JoinSet<_> = (0..CLIENTS).map(|number| client(job.clone(), store.clone(), number)).collect();
        clients.join_all().await.into_iter().collect::<farside::Result<()>>()?;
        // A rank serves the others for as long as it awaits anything.
        job.start_barrier(None)?.await
    })?;
    if job.rank() == 0 {
        println!("{CLIENTS} clients on each rank had the right answers");
    }
    job.finalize()
}
