//! Comparing on a machine whose speed drifts.

use anyhow::Result;

/// Measures every variant in turn, `rounds` times over, so that drift hits them all alike.
/// Returns each variant's results.
///
/// # Errors
///
/// The first that `measure` returns.
pub fn interleaved<V, T>(
    rounds: usize,
    variants: &[V],
    mut measure: impl FnMut(&V) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<Vec<T>> = variants.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (variant, results) in variants.iter().zip(&mut results) {
            results.push(measure(variant)?);
        }
    }
    Ok(results)
}

/// Each variant's median over [`interleaved`] rounds.
///
/// ```
/// let medians = ixy_experiments::interleaved_medians(3, &[1.0, 2.0], |size| Ok(size * 10.0))?;
/// assert_eq!(medians, [10.0, 20.0]);
/// # anyhow::Ok(())
/// ```
///
/// # Errors
///
/// The first that `measure` returns.
pub fn interleaved_medians<V>(
    rounds: usize,
    variants: &[V],
    measure: impl FnMut(&V) -> Result<f64>,
) -> Result<Vec<f64>> {
    Ok(interleaved(rounds, variants, measure)?.into_iter().map(median).collect())
}

/// The median, or NaN of no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50.0)
}

/// A percentile from 0 to 100, interpolated between neighbours, or NaN of no values.
///
/// ```
/// assert_eq!(ixy_experiments::percentile([4.0, 1.0, 3.0, 2.0], 50.0), 2.5);
/// ```
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let rank = last as f64 * percent / 100.0;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}
