//! What the compiler refuses. Each example fails with the error that it names.
//!
//! A view does not outlive the send that gives its buffer to the device:
//! ```compile_fail,E0502
//! fn send(tx: &mut ixy_corec::TxQueue, batch: &mut ixy_corec::Batch) -> u8 {
//!     let frame = batch.get(0).unwrap();
//!     let _ = tx.send(batch);
//!     frame[0]
//! }
//! ```
//! Nor do bytes outlive the closure that may free them:
//! ```compile_fail,E0521
//! fn keep(batch: &mut ixy_corec::Batch) {
//!     let mut kept: &[u8] = &[];
//!     batch.retain(|frame| { kept = &frame[..]; false });
//! }
//! ```
//! A frame has one writer:
//! ```compile_fail,E0499
//! fn alias(batch: &mut ixy_corec::Batch) {
//!     let (mut one, mut two) = (batch.get_mut(0).unwrap(), batch.get_mut(0).unwrap());
//!     one[0] = two[0];
//! }
//! ```
//! A frame that went into a batch is gone:
//! ```compile_fail,E0382
//! fn push(batch: &mut ixy_corec::Batch, frame: ixy_corec::Frame) -> u8 {
//!     let _ = batch.push(frame);
//!     frame[0]
//! }
//! ```
//! A frame cannot be cloned into a second owner of its buffer:
//! ```compile_fail,E0277
//! fn double(frame: &ixy_corec::Frame) -> ixy_corec::Frame {
//!     Clone::clone(frame)
//! }
//! ```
//! Two threads cannot share a transmit queue:
//! ```compile_fail,E0277
//! fn share(tx: &ixy_corec::TxQueue) {
//!     std::thread::scope(|scope| drop(scope.spawn(|| format!("{tx:?}"))));
//! }
//! ```
//! They can share a receive queue, and hand the rest over:
//! ```
//! fn shared<T: Clone + Send + Sync>() {}
//! fn moved<T: Send>() {}
//! shared::<(ixy_corec::RxQueue, ixy_corec::PortControl, ixy_corec::Pool)>();
//! moved::<(ixy_corec::TxQueue, ixy_corec::Batch, ixy_corec::Frame, ixy_corec::Port)>();
//! ```
