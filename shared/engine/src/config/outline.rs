//! Where each key of the file was written, so that a problem can point at it.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

/// Every key of the file, parents before their children. A list's elements count as keys named by their index.
pub(super) struct Outline(Vec<Place>);

pub(super) struct Place {
    pub path: Vec<String>,
    pub key: Range<usize>,
    pub value: Range<usize>,
    pub is_table: bool,
}

impl Outline {
    pub fn of(root: &DeTable) -> Outline {
        let mut outline = Outline(Vec::new());
        outline.add_table(&[], root);
        outline
    }

    pub fn places(&self) -> &[Place] {
        &self.0
    }

    fn add_table(&mut self, parent: &[String], table: &DeTable) {
        for (key, value) in table {
            self.add([parent, &[key.get_ref().to_string()]].concat(), key.span(), value);
        }
    }

    fn add(&mut self, path: Vec<String>, key: Range<usize>, value: &toml::Spanned<DeValue>) {
        self.0.push(Place { path: path.clone(), key, value: value.span(), is_table: value.get_ref().is_table() });
        match value.get_ref() {
            DeValue::Table(table) => self.add_table(&path, table),
            DeValue::Array(list) => list.iter().enumerate().for_each(|(index, element)| {
                self.add([&path[..], &[index.to_string()]].concat(), element.span(), element);
            }),
            _ => {}
        }
    }

    /// The innermost key that has this very span, for itself or its value.
    pub fn around(&self, span: &Range<usize>) -> Option<&Place> {
        self.0.iter().rev().find(|place| place.key == *span || place.value == *span)
    }

    pub fn find(&self, path: &[&str]) -> Option<&Place> {
        self.0.iter().find(|place| place.path == path)
    }

    /// The key at `path`, or else the nearest table above it.
    pub fn nearest(&self, path: &[&str]) -> Range<usize> {
        (1..=path.len()).rev().find_map(|depth| self.find(&path[..depth])).map_or(0..0, |place| place.key.clone())
    }
}
