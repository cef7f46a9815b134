//! A handler's state for each bucket of flows, which follows the bucket from worker to worker.

use super::context::Context;

impl Context {
    /// The state of the bucket of a frame with this [RSS hash](crate::FrameRef::rss_hash), which is
    /// one of 128. It starts as `S::default()`.
    ///
    /// With [`Steer::Fixed`](crate::Steer::Fixed) and [`Steer::Balanced`](crate::Steer::Balanced),
    /// a flow's frames meet the same state, in order and with no lock, on whichever port and worker
    /// they arrive. Both directions of a connection do if the key is
    /// [symmetric](crate::Rss::symmetric).
    ///
    /// `None` if the bucket is not this worker's alone, as none is while workers share queues, or if
    /// its state has another type.
    ///
    /// ```
    /// use ixy_nf::{Balancing, Runner, Steer, handler_fn};
    ///
    /// let settings = Runner::builder().port("emu:82599,gen=60,flows=100,count=1000").workers(2);
    /// let running = settings.steer(Steer::Balanced(Balancing::default())).open()?.start(|_| {
    ///     handler_fn(|batch, cx| {
    ///         for hash in batch.iter().filter_map(|frame| frame.rss_hash()) {
    ///             *cx.bucket_state::<u64>(hash).ok_or("the queues are shared")? += 1;
    ///         }
    ///         cx.consume(batch);
    ///         Ok(())
    ///     })
    /// })?;
    /// assert_eq!(running.join()?.consumed, 1000);
    /// # Ok::<(), ixy_nf::Error>(())
    /// ```
    #[inline]
    pub fn bucket_state<S: Default + Send + 'static>(&mut self, rss_hash: u32) -> Option<&mut S> {
        self.buckets.state(rss_hash)
    }

    /// The states that this worker has now, each with its bucket's number: for expiring entries on a
    /// tick. In [`finish`](crate::Handler::finish), every state is with exactly one worker.
    pub fn bucket_states<S: 'static>(&mut self) -> impl Iterator<Item = (usize, &mut S)> {
        self.buckets.states()
    }
}
