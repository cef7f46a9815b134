//! Network functions in safe Rust, on receive queues that threads share without locks.
