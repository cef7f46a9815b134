//! The hash of both tables' keys, which senders on the network choose.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;

use crate::config::random_seed;

/// Foldhash multiplies two words of the key, each mixed with a seed. Both seeds must be secret: a
/// key that repeats a known one makes a factor zero, and then collides whatever its other word is.
#[derive(Clone)]
pub(crate) struct KeyHasher(SeedableRandomState);

impl KeyHasher {
    pub(crate) fn random() -> Self {
        static SHARED: LazyLock<SharedSeed> = LazyLock::new(|| SharedSeed::from_u64(random_seed()));
        Self(SeedableRandomState::with_seed(random_seed(), &SHARED))
    }

    #[inline(always)]
    #[allow(clippy::manual_hash_one, reason = "that method is not inlined")]
    pub(crate) fn hash(&self, key: &impl Hash) -> u64 {
        let mut hasher = self.0.build_hasher();
        key.hash(&mut hasher);
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use foldhash::fast::FixedState;

    use super::*;

    #[test]
    fn keys_made_from_the_published_seed_do_not_collide() {
        const PUBLISHED: u128 = 0xc0ac_29b7_c97c_50dd;
        let keys = || (0..1000).map(|low| PUBLISHED << 64 | low);
        let half_secret = FixedState::with_seed(random_seed());
        assert_eq!(keys().map(|key| half_secret.hash_one(key)).collect::<HashSet<_>>().len(), 1);
        let hasher = KeyHasher::random();
        assert_eq!(keys().map(|key| hasher.hash(&key)).collect::<HashSet<_>>().len(), 1000);
    }
}
