//! Markdown tables.

use std::fmt;

/// A Markdown table with aligned columns, shown by `Display`.
///
/// ```
/// let mut table = ixy_experiments::Table::new(["Workers", "Mpps"]);
/// table.row(["2".to_string(), format!("{:.1}", 14.88)]);
/// assert_eq!(table.to_string(), "| Workers | Mpps |\n|---------|------|\n| 2       | 14.9 |\n");
/// ```
#[derive(Debug, Clone)]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with these column headings.
    pub fn new(header: impl IntoIterator<Item: ToString>) -> Self {
        Self { header: strings(header), rows: Vec::new() }
    }

    /// Adds a row.
    ///
    /// # Panics
    ///
    /// Unless it has a cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item: ToString>) {
        let cells = strings(cells);
        assert_eq!(cells.len(), self.header.len(), "{cells:?} does not fit {:?}", self.header);
        self.rows.push(cells);
    }
}

fn strings(cells: impl IntoIterator<Item: ToString>) -> Vec<String> {
    cells.into_iter().map(|cell| cell.to_string()).collect()
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || std::iter::once(&self.header).chain(&self.rows);
        let widths: Vec<usize> = (0..self.header.len())
            .map(|column| lines().map(|line| line[column].chars().count()).max().unwrap_or(0))
            .collect();
        for (index, line) in lines().enumerate() {
            for (cell, width) in line.iter().zip(&widths) {
                write!(formatter, "| {cell:width$} ")?;
            }
            writeln!(formatter, "|")?;
            if index == 0 {
                for width in &widths {
                    write!(formatter, "|-{:-<width$}-", "")?;
                }
                writeln!(formatter, "|")?;
            }
        }
        Ok(())
    }
}
