//! Columns for people.

use anyhow::Result;
use comfy_table::presets;

use super::{clean, paint, write};

/// Stands on both sides of a state until the columns are laid out, as a colour's codes would count as width. It has
/// none itself, and `clean` leaves it in no cell.
const STATE_MARK: char = '\u{2066}';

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
        let is_shown = |column: &usize| self.rows.is_empty() || self.rows.iter().any(|row| !row[*column].is_empty());
        let shown: Vec<usize> = (0..N).filter(is_shown).collect();
        let cell = |row: &[String; N], column: usize| match self.headings[column] {
            "STATE" => format!("{STATE_MARK}{}{STATE_MARK}", row[column]),
            _ => row[column].clone(),
        };
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING).set_header(shown.iter().map(|column| self.headings[*column]));
        table.add_rows(self.rows.iter().map(|row| shown.iter().map(move |column| cell(row, *column))));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        let painted = |line: String| {
            let parts = line.split(STATE_MARK).enumerate();
            let line: String = parts.map(|(at, part)| if at % 2 == 1 { paint(part) } else { part.into() }).collect();
            format!("{}\n", line.trim_end())
        };
        table.lines().map(painted).collect()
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

    #[test]
    fn a_state_takes_no_more_room_than_its_text() {
        let rows = [["removed", " 1"], ["", "22"]].map(|row| row.map(str::to_owned));
        assert_eq!(Table::new(["STATE", "N"], rows).render(), "STATE    N\nremoved   1\n         22\n");
        assert_eq!(Table::new(["STATE", "N"], []).render(), "STATE  N\n");
    }
}
