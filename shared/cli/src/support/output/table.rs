//! Columns for people.

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use super::{clean, paint, write};

pub struct Table<const N: usize> {
    headings: [&'static str; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N], rows: impl IntoIterator<Item = [String; N]>) -> Table<N> {
        Table { headings, rows: rows.into_iter().map(|row| row.map(|cell| clean(&cell))).collect() }
    }

    pub fn print(&self) -> Result<()> {
        write(&self.render())
    }

    /// A column with nothing in it is left out.
    pub fn render(&self) -> String {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        let widths = (0..N).filter(|column| widest(*column) != Some(0));
        let widths: Vec<(usize, usize)> =
            widths.map(|column| (column, widest(column).unwrap_or(0).max(self.headings[column].len()))).collect();
        let line = |row: &[String; N]| {
            let cell = |&(column, width): &(usize, usize)| {
                let text = if self.headings[column] == "STATE" { paint(&row[column]) } else { row[column].clone() };
                text + &" ".repeat(width - row[column].width() + 2)
            };
            format!("{}\n", widths.iter().map(cell).collect::<String>().trim_end())
        };
        [&self.headings.map(str::to_owned)].into_iter().chain(&self.rows).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_they_hold() {
        let rows = [["日本語", "", "1"], ["a\nb", "", "2"]].map(|row| row.map(str::to_owned));
        assert_eq!(Table::new(["ID", "EMPTY", "N"], rows).render(), "ID      N\n日本語  1\na\\nb    2\n");
    }
}
