//! Watching a job: what each rank waits for, stalls, statistics and traces.
