//! `--grid NAME=VALUE,VALUE`.

use serde_json::value::RawValue;
use spillway_engine::basics::text::quote;

use super::value;

#[derive(Clone, Debug)]
pub struct Axis {
    pub name: String,
    list: String,
}

impl Axis {
    pub fn parse(flag: &str) -> Result<Axis, String> {
        let parts = flag.split_once('=').filter(|(name, _)| !name.trim().is_empty());
        let (name, list) = parts.ok_or("write it as NAME=VALUE,VALUE, such as lr=0.1,0.01")?;
        let axis = Axis { name: name.trim().to_owned(), list: list.to_owned() };
        axis.values(false).map(|_| axis)
    }

    /// A value that opens with a quote or a bracket is JSON, and so may hold commas.
    pub fn values(&self, as_text: bool) -> Result<Vec<Box<RawValue>>, String> {
        let (mut values, mut rest) = (Vec::new(), Some(self.list.as_str()));
        while let Some(list) = rest.map(str::trim_start) {
            let (value, after) = if list.starts_with(['"', '[', '{']) { json(list)? } else { bare(list, as_text)? };
            values.push(value);
            rest = after.strip_prefix(',');
        }
        Ok(values)
    }
}

/// The first value, and what follows it.
fn json(list: &str) -> Result<(Box<RawValue>, &str), String> {
    let mut values = serde_json::Deserializer::from_str(list).into_iter();
    let (first, after) = (values.next().and_then(Result::ok), list[values.byte_offset()..].trim_start());
    let first = first.filter(|_| after.is_empty() || after.starts_with(','));
    let advice = "a value that opens with a quote or a bracket must be JSON; put text in double quotes";
    first.map(|value| (value, after)).ok_or_else(|| format!("{}: {advice}", quote(list)))
}

fn bare(list: &str, as_text: bool) -> Result<(Box<RawValue>, &str), String> {
    let (word, after) = list.split_at(list.find(',').unwrap_or(list.len()));
    let value = match word.trim() {
        "" => return Err("it has an empty value; write empty text as \"\"".into()),
        word if as_text => value::text(word),
        "null" => RawValue::NULL.to_owned(),
        word => value::typed(word),
    };
    Ok((value, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(flag: &str) -> Result<String, String> {
        Ok(serde_json::to_string(&Axis::parse(flag)?.values(false)?).unwrap())
    }

    #[test]
    fn values_are_split_at_commas_outside_json() {
        assert_eq!(values("a=0.1, 1e-3,007,adam,null,x=y").unwrap(), r#"[0.1,1e-3,"007","adam",null,"x=y"]"#);
        assert_eq!(values(r#"a=[1,2] ,"3,4",{"b":5},"6""#).unwrap(), r#"[[1,2],"3,4",{"b":5},"6"]"#);
        for wrong in ["a", "=1", "a=", "a=1,", "a=1,,2", "a=[1", "a=\"x\"y"] {
            assert!(values(wrong).is_err(), "{wrong}");
        }
    }
}
