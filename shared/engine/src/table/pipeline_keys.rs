//! The keys of links, arrays, batches and chores.

use crate::basics::text::digest;
use crate::basics::time::Time;
use crate::model::array::Element;
use crate::model::chore::{Chore, Due};
use crate::model::dependency::Link;
use crate::model::trial::{Entry, Trial};
use crate::table::Write;
use crate::table::key::{Key, STATE, batch_partition};
use crate::table::record::Record;

/// What the scaler has to do beside the plan, in the order in which it is due.
pub const CHORES: &str = "chores";

/// The items of one partition whose sort keys start alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    pub pk: String,
    /// It ends in `#`.
    pub prefix: &'static str,
}

impl Range {
    /// What the trial still waits for.
    pub fn awaited(child: &str) -> Range {
        Range { pk: Key::trial(child).pk, prefix: "awaits#" }
    }

    /// What waits for the trial.
    pub fn dependants(parent: &str) -> Range {
        Range { pk: Key::trial(parent).pk, prefix: "dependant#" }
    }

    /// What has ended without running and names the trial, so that its retry may bring that back.
    pub fn fallen(parent: &str) -> Range {
        Range { pk: Key::trial(parent).pk, prefix: "fallen#" }
    }

    /// An array's elements that are queued or run, by index.
    pub fn open(element: &Element) -> Range {
        Range { pk: array_partition(element), prefix: "open#" }
    }

    /// An array's elements that ended without success and have no retry, by index.
    pub fn unsuccessful(element: &Element) -> Range {
        Range { pk: array_partition(element), prefix: "unsuccessful#" }
    }

    /// The heads of a batch's arrays. They sort before its members.
    pub fn arrays(batch: &str) -> Range {
        Range { pk: batch_partition(batch), prefix: "array#" }
    }

    pub fn key(&self, rest: impl std::fmt::Display) -> Key {
        Key { pk: self.pk.clone(), sk: format!("{}{rest}", self.prefix) }
    }

    /// A sort key past all of its items, and before any other.
    pub fn end(&self) -> String {
        self.prefix.replace('#', "$")
    }
}

fn array_partition(element: &Element) -> String {
    format!("array#{}#{}", element.since.sortable(), element.array)
}

impl Key {
    /// The page of a trial's parents that starts at this position.
    pub fn parents(child: &str, start: u32) -> Key {
        Key { sk: format!("parents#{start:06}"), ..Key::trial(child) }
    }

    pub fn awaited(child: &str, position: u32) -> Key {
        Range::awaited(child).key(format_args!("{position:06}"))
    }

    pub fn open(element: &Element, id: &str) -> Key {
        Range::open(element).key(format_args!("{:06}#{id}", element.index))
    }

    pub fn unsuccessful(element: &Element, id: &str) -> Key {
        Range::unsuccessful(element).key(format_args!("{:06}#{id}", element.index))
    }

    /// A batch's record, beside its members.
    pub fn batch(name: &str) -> Key {
        Key { pk: batch_partition(name), sk: "rules".into() }
    }

    /// Its copy, while the plan needs it.
    pub fn active_batch(name: &str) -> Key {
        Key { pk: STATE.into(), sk: format!("batch#{name}") }
    }

    /// `name` is the digest of the trial's id.
    pub fn batch_failure(name: &str) -> Key {
        Key { pk: STATE.into(), sk: format!("failure#{name}") }
    }

    /// There while an array's cancel is on its way to the members.
    pub fn array_cancel(id: &str) -> Key {
        Key { pk: STATE.into(), sk: format!("stop#{id}") }
    }

    pub fn agenda() -> Key {
        Key { pk: STATE.into(), sk: "agenda".into() }
    }

    /// Of a chore's key.
    pub fn due(&self) -> Option<Due> {
        let mut parts = self.sk.split('#').filter(|_| self.pk == CHORES);
        let (kind, time) = (parts.next()?, Time(parts.next()?.parse().ok()?));
        Some(if kind == "0" { Due::AtOnce(time) } else { Due::At(time) })
    }
}

impl Link {
    pub fn awaited_key(&self) -> Key {
        Key::awaited(&self.child, self.position)
    }

    pub fn dependant_key(&self) -> Key {
        Range::dependants(&self.parent.id).key(format_args!("{:06}#{}", self.position, self.child))
    }

    pub fn fallen_key(&self) -> Key {
        Range::fallen(&self.parent.id).key(format_args!("{:06}#{}", self.position, self.child))
    }
}

impl Chore {
    /// It wakes nobody. A writer outside the scaler must add that.
    pub fn into_write(self, due: Due) -> Write {
        let (kind, time) = match due {
            Due::AtOnce(time) => (0, time),
            Due::At(time) => (1, time),
        };
        let record = Record::Chore(self);
        let sk = format!("{kind}#{}#{}", time.sortable(), digest(record.encode()));
        Write::put(Key { pk: CHORES.into(), sk }, record)
    }
}

impl Trial {
    /// A member's input is its array's.
    pub fn payload_key(&self) -> Key {
        Key::payload(self.member_of().unwrap_or(&self.id))
    }
}

impl Entry {
    /// The array that it is a member of.
    pub fn member_of(&self) -> Option<&str> {
        self.element.as_ref().filter(|element| element.is_member(&self.id)).map(|element| element.array.as_str())
    }

    pub fn payload_key(&self) -> Key {
        Key::payload(self.member_of().unwrap_or(&self.id))
    }
}
