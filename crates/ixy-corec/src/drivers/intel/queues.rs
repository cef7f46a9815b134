//! A NIC's rings as a port's queues, compiled for each chip and instruction set.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::arming::Arming;
use super::format::Format;
use super::gate::Holder;
#[cfg(target_arch = "x86_64")]
use super::path::{Avx2, Avx512};
use super::path::{Path, Portable};
use super::rx::RxRing;
use super::tx::TxRing;
use super::vector::Vector;
use crate::port::{Bell, PortState, RxBackend, TxBackend};
use crate::{Batch, Result, Simd};

/// What the queues of one port are made from.
pub(super) struct Queues {
    pub port: Arc<PortState>,
    pub arming: Arc<Arming>,
    pub rx: Vec<Arc<RxRing>>,
    pub tx: Vec<Holder<TxRing>>,
}

type Backends = (Vec<Arc<dyn RxBackend>>, Vec<Box<dyn TxBackend>>);

impl Queues {
    /// The queues on the best path that `simd` and the processor allow.
    pub fn into_backends<F: Format>(self, simd: Simd) -> Backends {
        #[cfg(target_arch = "x86_64")]
        if simd == Simd::Best && Avx512::is_worthwhile() {
            return self.on_path::<F, Avx512>();
        } else if simd >= Simd::Avx2 && is_x86_feature_detected!("avx2") {
            return self.on_path::<F, Avx2>();
        }
        let _ = simd;
        self.on_path::<F, Portable>()
    }

    fn on_path<F: Format, P: Entered>(self) -> Backends {
        let Self { port, arming, rx, tx } = self;
        let rx = rx.into_iter().enumerate().map(|(queue, ring)| {
            let vector = arming.vector(queue).cloned();
            let receiver =
                Receiver { ring, vector, queue, port: port.clone(), arming: arming.clone() };
            Arc::new(OnPath::<_, F, P>(receiver, PhantomData)) as Arc<dyn RxBackend>
        });
        let tx = tx.into_iter().map(|ring| {
            let sender = Sender { ring, port: port.clone() };
            Box::new(OnPath::<_, F, P>(sender, PhantomData)) as Box<dyn TxBackend>
        });
        (rx.collect(), tx.collect())
    }
}

struct Receiver {
    ring: Arc<RxRing>,
    vector: Option<Arc<Vector>>,
    queue: usize,
    port: Arc<PortState>,
    arming: Arc<Arming>,
}

struct Sender {
    ring: Holder<TxRing>,
    port: Arc<PortState>,
}

/// Made only by [`Queues::into_backends`], for a path that the processor has.
struct OnPath<Q, F, P>(Q, PhantomData<fn() -> (F, P)>);

/// A path's two entry points, into which the whole of receive and send is compiled.
///
/// For both, the processor must have the path's instructions, and the batch be of the port's pool.
trait Entered: Path {
    unsafe fn recv<F: Format>(receiver: &Receiver, batch: &mut Batch) -> Result<usize>;
    unsafe fn send<F: Format>(sender: &mut Sender, batch: &mut Batch) -> Result<usize>;
}

macro_rules! entered {
    ($path:ty $(, $features:literal)?) => {
        impl Entered for $path {
            $(#[target_feature(enable = $features)])?
            #[inline(never)]
            unsafe fn recv<F: Format>(receiver: &Receiver, batch: &mut Batch) -> Result<usize> {
                // SAFETY: the caller's promises.
                match unsafe { receiver.ring.recv::<F, Self>(batch) } {
                    Some(count) => Ok(count),
                    None => receiver.found_nothing(),
                }
            }

            $(#[target_feature(enable = $features)])?
            #[inline(never)]
            unsafe fn send<F: Format>(sender: &mut Sender, batch: &mut Batch) -> Result<usize> {
                match sender.ring.enter() {
                    // SAFETY: the caller's promises.
                    Some(mut ring) => Ok(unsafe { ring.send::<F, Self>(batch) }),
                    None => shut_out(&sender.port, 0),
                }
            }
        }
    };
}

entered!(Portable);
#[cfg(target_arch = "x86_64")]
entered!(Avx2, "avx2");
#[cfg(target_arch = "x86_64")]
entered!(Avx512, "avx512f,avx512vl,bmi1,bmi2");

/// The port has failed, or is in the middle of a reset.
#[cold]
#[inline(never)]
fn shut_out(port: &PortState, during_reset: usize) -> Result<usize> {
    port.health.check().map(|()| during_reset)
}

impl Receiver {
    /// The receive of a quiet link, which is compiled without loops.
    ///
    /// # Safety
    ///
    /// The batch must be of the port's pool.
    #[inline(never)]
    unsafe fn recv_one<F: Format>(&self, batch: &mut Batch, id: u64) -> Result<usize> {
        // SAFETY: the caller's promise, and every processor has this path.
        unsafe {
            match self.ring.recv_one::<F>(batch, id) {
                Some(count) => Ok(count),
                None if self.ring.ring.next_id() == id => self.found_nothing(),
                None => Portable::recv::<F>(self, batch),
            }
        }
    }

    #[inline(always)]
    fn found_nothing(&self) -> Result<usize> {
        if self.port.health.has_failed() {
            return shut_out(&self.port, 0);
        }
        match &self.vector {
            Some(vector) if !vector.is_at_rest(self.ring.ring.next_id()) => self.tend(vector),
            _ => Ok(0),
        }
    }

    /// It returns the poll's result, so that the poll needs no stack frame to call it.
    #[inline(never)]
    fn tend(&self, vector: &Vector) -> Result<usize> {
        if vector.is_look_due() {
            self.arming.unless_suspended(|| vector.look(self.ring.ring.next_id()));
        }
        Ok(0)
    }
}

impl<F: Format, P: Entered> RxBackend for OnPath<Receiver, F, P> {
    fn recv(&self, batch: &mut Batch) -> Result<usize> {
        let next = self.0.ring.ring.next_id();
        let has_waiting = self.0.ring.peek(next);
        if !has_waiting(1) && self.0.ring.ring.next_id() == next {
            return self.0.found_nothing();
        }
        // SAFETY: the path was chosen for this processor, and `RxQueue` has checked the pool.
        unsafe {
            if !has_waiting(2) {
                self.0.recv_one::<F>(batch, next)
            } else if has_waiting(P::GROUP) {
                P::recv::<F>(&self.0, batch)
            } else {
                // A few frames are not worth setting the vector registers up for.
                Portable::recv::<F>(&self.0, batch)
            }
        }
    }

    fn ring_size(&self) -> usize {
        self.0.ring.ring.size()
    }

    fn backlog(&self) -> usize {
        self.0.ring.backlog()
    }

    fn arm(&self) -> Result<bool> {
        self.0.port.prepare_to_sleep(self.0.queue, Bell::silence)?;
        self.0.arming.arm(self.0.queue);
        // A frame from before the arming raises no interrupt.
        Ok(self.backlog() == 0)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.0.port.bells[self.0.queue].as_fd()
    }
}

impl<F: Format, P: Entered> TxBackend for OnPath<Sender, F, P> {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        // SAFETY: the path was chosen for this processor, and `TxQueue` has checked the pool.
        unsafe {
            if batch.len() >= P::GROUP {
                P::send::<F>(&mut self.0, batch)
            } else {
                Portable::send::<F>(&mut self.0, batch)
            }
        }
    }

    fn reclaim(&mut self, batch: &mut Batch) -> Result<usize> {
        let Some(mut ring) = self.0.ring.enter() else { return shut_out(&self.0.port, 1) };
        // SAFETY: `TxQueue` has checked the pool.
        unsafe { ring.reclaim::<F>(batch.cache()) };
        Ok(ring.in_flight())
    }
}
