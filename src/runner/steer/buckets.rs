//! The buckets that a worker has, each with the handler's state for it.

use std::any::Any;

/// The size of the 82599's RSS table. The X710's is this or a multiple, and repeats it.
pub(super) const BUCKETS: usize = 128;

/// `None` until a handler has asked for it.
pub(super) type State = Option<Box<dyn Any + Send>>;

#[inline]
pub(super) fn bucket_of(hash: u32) -> usize {
    hash as usize % BUCKETS
}

/// Where a bucket is, as one worker sees it.
pub(super) enum Place {
    Here(State),
    Coming,
    Elsewhere,
}

pub(in crate::runner) struct Buckets(pub(super) Box<[Place; BUCKETS]>);

impl Buckets {
    pub fn new(is_here: impl Fn(usize) -> bool) -> Self {
        let place = |bucket| if is_here(bucket) { Place::Here(None) } else { Place::Elsewhere };
        Self(Box::new(std::array::from_fn(place)))
    }

    #[inline]
    pub fn state<S: Default + Send + 'static>(&mut self, hash: u32) -> Option<&mut S> {
        let Place::Here(state) = &mut self.0[bucket_of(hash)] else { return None };
        state.get_or_insert_with(|| Box::new(S::default())).downcast_mut()
    }

    pub fn states<S: 'static>(&mut self) -> impl Iterator<Item = (usize, &mut S)> {
        self.0.iter_mut().enumerate().filter_map(|(bucket, place)| match place {
            Place::Here(Some(state)) => Some((bucket, state.downcast_mut()?)),
            _ => None,
        })
    }
}
