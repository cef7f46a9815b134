//! The results, as JSON, a table and a plot.

use ixy_experiments::{Plot, Table};
use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    pub chip: String,
    pub burst: usize,
    pub frame_bytes: usize,
    pub ring_size: usize,
    pub nic_on_other_core: bool,
    pub ours_ns: f64,
    pub dpdk_ns: f64,
    pub floor_ns: f64,
    /// The median of our time over DPDK's, and its 10th and 90th percentile.
    pub ratio: f64,
    pub ratio_spread: [f64; 2],
    pub dpdk_functions: Option<String>,
}

pub fn table(rows: &[Row], counts: &[[f64; 2]]) -> Table {
    let mut table = Table::new([
        "Chip",
        "Case",
        "Ours, ns",
        "DPDK, ns",
        "Ratio (p10-p90)",
        "Floor, ns",
        "Instructions, ours / DPDK",
        "DPDK's functions",
    ]);
    for (index, row) in rows.iter().enumerate() {
        let case = match row {
            Row { burst: 1, .. } => "trickle".to_owned(),
            Row { nic_on_other_core: true, .. } => "NIC on the other core".to_owned(),
            Row { frame_bytes: bytes @ 61.., .. } => format!("{bytes} bytes"),
            Row { ring_size: slots @ 513.., .. } => format!("{slots} slots"),
            Row { burst, .. } => format!("burst {burst}"),
        };
        let [low, high] = row.ratio_spread;
        table.row([
            row.chip.clone(),
            case,
            format!("{:.2}", row.ours_ns),
            format!("{:.2}", row.dpdk_ns),
            format!("{:.2} ({low:.2}-{high:.2})", row.ratio),
            format!("{:.2}", row.floor_ns),
            counts.get(index).map_or("-".into(), |[ours, dpdk]| format!("{ours:.0} / {dpdk:.0}")),
            row.dpdk_functions.clone().unwrap_or("-".into()),
        ]);
    }
    table
}

pub fn plot(rows: &[Row]) -> Plot {
    let plot = Plot::new("Driver cost on the software NIC", "frames in a burst", "ns a frame");
    rows.chunk_by(|one, next| one.chip == next.chip).fold(plot.log_x().log_y(), |plot, rows| {
        // The other cases follow the three bursts.
        let (chip, rows) = (&rows[0].chip, rows.iter().take(3));
        plot.line(&format!("{chip}, DPDK"), rows.clone().map(|row| (row.burst as f64, row.dpdk_ns)))
            .line(&format!("{chip}, ours"), rows.map(|row| (row.burst as f64, row.ours_ns)))
    })
}
