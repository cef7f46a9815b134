//! A lock that costs its usual holder no atomic operation, and a rare visitor a system call.
//!
//! A transmit queue is its worker's, but a reset must be able to take it away. Each side raises a
//! flag and then looks at the other's. That needs a full barrier on both sides, and `membarrier`
//! lets the visitor supply the worker's.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use self::barriers::Barriers;
use crate::sync::{AtomicBool, fence};

#[repr(align(128))]
struct Gate<T> {
    inside: AtomicBool,
    shut: AtomicBool,
    barriers: Barriers,
    value: UnsafeCell<T>,
}

// SAFETY: the flags let one thread at a time reach the value.
unsafe impl<T: Send> Sync for Gate<T> {}

/// The side that uses the value all the time.
pub(super) struct Holder<T>(Arc<Gate<T>>);

/// The side that can shut the holder out.
pub(super) struct Keeper<T>(Arc<Gate<T>>);

pub(super) struct Inside<'a, T>(&'a Gate<T>);

/// A gate that starts shut.
pub(super) fn new<T>(value: T) -> (Holder<T>, Keeper<T>) {
    let gate = Arc::new(Gate {
        inside: AtomicBool::new(false),
        shut: AtomicBool::new(true),
        barriers: Barriers::new(),
        value: UnsafeCell::new(value),
    });
    (Holder(gate.clone()), Keeper(gate))
}

impl<T> Holder<T> {
    #[inline(always)]
    pub fn enter(&mut self) -> Option<Inside<'_, T>> {
        let gate = &*self.0;
        gate.inside.store(true, Relaxed);
        gate.barriers.light();
        let inside = Inside(gate);
        (!gate.shut.load(Acquire)).then_some(inside)
    }
}

impl<T> Keeper<T> {
    /// The holder may still be inside.
    pub fn shut(&mut self) {
        self.0.shut.store(true, Relaxed);
    }

    /// Shuts the gate, and gives the value unless the holder is inside.
    pub fn try_seize(&mut self) -> Option<&mut T> {
        self.shut();
        fence(SeqCst);
        let ordered = self.0.barriers.heavy();
        // SAFETY: after the barrier, a holder that is not seen inside will see the gate shut. It
        // stays shut while `self` is borrowed.
        (ordered && !self.0.inside.load(Acquire)).then(|| unsafe { &mut *self.0.value.get() })
    }

    pub fn open(&mut self) {
        self.0.shut.store(false, Release);
    }
}

impl<T> Deref for Inside<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the only holder is inside, so the keeper stays out.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Inside<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Inside<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.inside.store(false, Release);
    }
}

/// Two barriers that together work as two full ones, of which only the heavy one costs anything.
#[cfg(not(all(test, loom)))]
mod barriers {
    use std::sync::LazyLock;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{compiler_fence, fence};

    static HAS_MEMBARRIER: LazyLock<bool> =
        LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    pub struct Barriers {
        /// Without `membarrier`, the holder pays for its own barrier.
        needs_fence: bool,
    }

    impl Barriers {
        pub fn new() -> Self {
            Self { needs_fence: !*HAS_MEMBARRIER }
        }

        #[inline(always)]
        pub fn light(&self) {
            if self.needs_fence {
                fence(SeqCst);
            }
            compiler_fence(SeqCst);
        }

        /// Follows a fence. False if the kernel has refused.
        pub fn heavy(&self) -> bool {
            self.needs_fence || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
        }
    }
}

/// What `membarrier` promises, for loom: of a light and a heavy barrier, the later one sees all
/// that came before the earlier. A light barrier does not pair with an ordinary fence.
#[cfg(all(test, loom))]
mod barriers {
    use std::sync::atomic::Ordering::AcqRel;

    pub struct Barriers(crate::sync::AtomicU32);

    impl Barriers {
        pub fn new() -> Self {
            Self(Default::default())
        }

        pub fn light(&self) {
            self.0.fetch_add(1, AcqRel);
        }

        pub fn heavy(&self) -> bool {
            self.0.fetch_add(1, AcqRel);
            true
        }
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use loom::cell::Cell;

    #[test]
    fn holder_and_keeper_never_overlap() {
        crate::sync::model(3, || {
            let (mut holder, mut keeper) = super::new(Cell::new(0));
            let add = |value: &Cell<usize>| value.set(value.get() + 1);
            keeper.open();
            let worker = loom::thread::spawn(move || {
                (0..2).filter_map(|_| holder.enter().map(|value| add(&value))).count()
            });
            let kept = keeper.try_seize().map(|value| add(value)).iter().count();
            keeper.open();
            let held = worker.join().unwrap();
            assert_eq!(keeper.try_seize().map(|value| value.get()), Some(kept + held));
        });
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    #[test]
    fn the_kernels_barrier_lets_both_sides_in() {
        let (mut holder, mut keeper) = super::new(0_u64);
        let finished = AtomicBool::new(false);
        let add = |value: &mut u64| *value = std::hint::black_box(*value) + 1;
        let (mut kept, mut held) = (0, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !finished.load(Relaxed) {
                    held += holder.enter().map(|mut value| add(&mut value)).iter().count();
                }
            });
            for _ in 0..20_000 {
                kept += keeper.try_seize().map(add).iter().count();
                keeper.open();
            }
            finished.store(true, Relaxed);
        });
        assert_eq!(keeper.try_seize().copied(), Some((kept + held) as u64));
    }
}
