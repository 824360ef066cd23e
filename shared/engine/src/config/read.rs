//! From the file's text to settings, by way of a tree that remembers where each key was written.

use std::ops::Range;

use serde::Deserialize;
use toml::de::DeTable;

use super::outline::Outline;
use super::{ConfigError, Settings, advice, lenient};

pub(super) fn read(source: &str) -> Result<(Settings, Outline), ConfigError> {
    let fail = |span: Option<Range<usize>>, message| ConfigError::new(source, vec![(span.unwrap_or(0..0), message)]);
    let mut tree = DeTable::parse(source).map_err(|error| fail(error.span(), advice::on_syntax(source, &error)))?;
    lenient::rewrite(tree.get_mut(), source).map_err(|(span, message)| fail(Some(span), message))?;
    let outline = Outline::of(tree.get_ref());
    // Serde would read a list as a table's fields in their order.
    if let Some((place, message)) = outline.places().iter().find_map(|place| Some((place, advice::on_shape(place)?))) {
        return Err(fail(Some(place.key.clone()), message));
    }
    match Settings::deserialize(toml::de::Deserializer::from(tree)) {
        Ok(settings) => Ok((settings, outline)),
        Err(error) => {
            let place = error.span().filter(|span| !span.is_empty()).and_then(|span| outline.around(&span));
            Err(fail(error.span(), advice::on_value(source, error.message(), place)))
        }
    }
}
