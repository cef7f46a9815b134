//! A handler's gauges, and its counters with labels.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::lock;

/// Labels can come from the network, so their number must not grow without bound.
const MOST_COUNTERS_OF_A_WORKER: usize = 10_000;
const OVERFLOW_LABEL: (&str, &str) = ("overflow", "true");

type Labels = BTreeMap<&'static str, String>;

/// A counter with labels, from [`Context::counter`](crate::Context::counter).
#[derive(Debug, Clone)]
pub struct Counter(Arc<Cell>);

impl Counter {
    /// Adds to it.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.0.fetch_add(amount, Relaxed);
    }
}

/// The total of the [`Counter`]s of one name and one set of labels, in a [`Report`](crate::Report).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CounterReport {
    /// Its name.
    pub name: &'static str,
    /// The value of each label.
    pub labels: BTreeMap<&'static str, String>,
    /// The sum over all workers.
    pub count: u64,
}

/// It has a cache line to itself.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Cell(AtomicU64);

#[derive(Clone)]
enum Measure {
    Gauge(&'static str),
    Counter(Arc<(&'static str, Labels)>),
}

/// The measures of all workers. A worker takes the lock only at its first use of each.
#[derive(Default)]
pub(super) struct Measures(Mutex<Vec<(Measure, Arc<Cell>)>>);

impl Measures {
    fn introduce(&self, measure: Measure) -> Arc<Cell> {
        let cell = Arc::<Cell>::default();
        lock(&self.0).push((measure, cell.clone()));
        cell
    }

    /// The gauges and the counters, each summed over the workers.
    pub fn totals(&self) -> (BTreeMap<&'static str, f64>, Vec<CounterReport>) {
        let measures = lock(&self.0).clone();
        let (mut gauges, mut counters) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
        for (measure, cell) in &measures {
            let value = cell.0.load(Relaxed);
            match measure {
                Measure::Gauge(name) => *gauges.entry(*name).or_default() += f64::from_bits(value),
                Measure::Counter(key) => {
                    let total = counters.entry(&**key).or_default();
                    *total = total.wrapping_add(value);
                }
            }
        }
        let counters = counters.into_iter().map(|(&(name, ref labels), count)| CounterReport {
            name,
            labels: labels.clone(),
            count,
        });
        (gauges, counters.collect())
    }
}

/// The measures that one worker has used.
#[derive(Default)]
pub(super) struct OwnMeasures {
    gauges: BTreeMap<&'static str, Arc<Cell>>,
    counters: BTreeMap<(&'static str, Labels), Counter>,
}

impl OwnMeasures {
    pub fn set_gauge(&mut self, all: &Measures, name: &'static str, value: f64) {
        let cell = self.gauges.entry(name).or_insert_with(|| all.introduce(Measure::Gauge(name)));
        cell.0.store(value.to_bits(), Relaxed);
    }

    pub fn counter(
        &mut self,
        all: &Measures,
        name: &'static str,
        labels: &[(&'static str, &str)],
    ) -> Counter {
        let key_of = |labels: &[(&'static str, &str)]| {
            (name, labels.iter().map(|&(label, value)| (label, value.to_owned())).collect())
        };
        let mut key = key_of(labels);
        if self.counters.len() >= MOST_COUNTERS_OF_A_WORKER && !self.counters.contains_key(&key) {
            key = key_of(&[OVERFLOW_LABEL]);
        }
        let introduce =
            |key: &(_, Labels)| Counter(all.introduce(Measure::Counter(Arc::new(key.clone()))));
        self.counters.entry(key).or_insert_with_key(introduce).clone()
    }
}
