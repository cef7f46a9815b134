//! A polling scheduler that sleeps in step with the load.
