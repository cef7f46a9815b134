//! Which buckets to move: greedily and as few as will do, after RSS++ (Barbette et al.).

/// Each move holds frames back, so a round has no more than this.
const MOST_MOVES: usize = 32;
/// A worker may carry this share of the mean too much: 4%.
const TOLERANCE_DIVISOR: u64 = 25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Move {
    pub bucket: usize,
    pub from: usize,
    pub to: usize,
}

/// Plans a round from each bucket's load and worker. Only workers that `can_take` get buckets.
///
/// No worker both gives and takes in one round, so no two wait for each other.
pub(super) fn plan(loads: &[u64], owners: &[u16], can_take: &[bool]) -> Vec<Move> {
    let mut carried = vec![0; can_take.len()];
    loads.iter().zip(owners).for_each(|(load, &owner)| carried[usize::from(owner)] += load);
    let mean = carried.iter().sum::<u64>() / carried.len() as u64;
    // Counts of random arrivals differ by about their square root, which no move mends.
    let tolerance = (mean / TOLERANCE_DIVISOR).max(2 * mean.isqrt()).max(2);
    let workers = || 0..carried.len();
    let mut givers: Vec<_> = workers().filter(|&it| carried[it] > mean + tolerance).collect();
    let takers: Vec<_> = workers().filter(|&it| carried[it] < mean && can_take[it]).collect();

    let mut moves: Vec<Move> = Vec::new();
    while moves.len() < MOST_MOVES
        && let Some(&from) = givers.iter().max_by_key(|&&worker| carried[worker])
        && let Some(&to) = takers.iter().min_by_key(|&&worker| carried[worker])
        && carried[from] > mean + tolerance / 2
    {
        let gap = carried[from].saturating_sub(carried[to]);
        let helps = |&bucket: &usize| {
            usize::from(owners[bucket]) == from
                && (1..=gap.saturating_sub(tolerance / 2)).contains(&loads[bucket])
                && moves.iter().all(|planned| planned.bucket != bucket)
        };
        match (0..loads.len()).filter(helps).min_by_key(|&it| loads[it].abs_diff(gap / 2)) {
            Some(bucket) => {
                carried[from] -= loads[bucket];
                carried[to] += loads[bucket];
                moves.push(Move { bucket, from, to });
            }
            None => givers.retain(|&worker| worker != from),
        }
    }
    moves
}
