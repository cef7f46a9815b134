//! The shared core and the software 82599, from a driver's side.

mod board;
mod driver;
mod faults;
mod frames;
mod interrupts;
mod receive;
mod source;
mod transmit;
mod vfio_user;
mod violations;
