//! State-compute replication: one stateful flow on many cores.
