//! Packet buffers, shared receive queues and user-space NIC drivers.
