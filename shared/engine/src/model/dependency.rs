//! What a trial comes after.
//!
//! The scaler *links* a trial to its parents, in the order of their names. It does not look past a name that has not
//! come, nor past a parent that is not linked itself. So a linked trial is part of no cycle, and all that it depends on
//! is there. Each link is a pair of items, so that nothing is counted: the trial starts when it has none left.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::basics::time::{MINUTE, SECOND, Time};
use crate::message::Submit;

/// How long a trial waits for a name that has not come.
pub const PATIENCE: Duration = MINUTE.saturating_mul(15);
/// How often a trial that is stalled behind another looks for a cycle, after the first time.
pub const CYCLE_LOOKS: Duration = MINUTE.saturating_mul(5);
/// A longer list is kept in pages, so that the trial stays cheap to read and write.
const INLINE_BYTES: usize = 1024;
const PAGE_BYTES: usize = 48 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub id: String,
    /// It is of `after_any`, so any end will do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_end: bool,
}

/// A run of a trial's parents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parents {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_any: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dependencies {
    pub count: u32,
    /// All of them, unless there are `pages`.
    #[serde(flatten)]
    pub inline: Parents,
    /// The position of each page's first parent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<u32>,
    /// How many, from the first, are linked or had ended.
    pub linked: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
    /// When a name was first found missing. `PATIENCE` counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_at: Option<Time>,
    /// When the notices that were given for it are due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_at: Option<Time>,
}

/// Why linking goes no further for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stall {
    /// The next name has not come.
    Missing(String),
    /// The last parent that was linked waits for this trial, or is this trial, which is not linked itself.
    Behind(String),
}

/// That `child` waits for `parent`. It is stored beside each of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub child: String,
    /// Among the child's parents.
    pub position: u32,
    /// The trial that stood for the name when it was linked.
    pub parent: Parent,
}

/// Nothing tells of a name that comes, so it is looked for: often at first, as messages overtake each other by little.
pub fn next_look(since: Time, now: Time) -> Time {
    now + (now.since(since) / 4).clamp(SECOND, MINUTE)
}

impl Parents {
    /// One that is in both lists must succeed.
    pub fn of(submit: &Submit) -> Parents {
        let strict: BTreeSet<&String> = submit.after.iter().collect();
        let after_any = submit.after_any.iter().filter(|id| !strict.contains(id)).cloned().collect();
        Parents { after: submit.after.clone(), after_any }
    }

    pub fn iter(&self) -> impl Iterator<Item = Parent> {
        let parent = |any_end| move |id: &String| Parent { id: id.clone(), any_end };
        self.after.iter().map(parent(false)).chain(self.after_any.iter().map(parent(true)))
    }

    pub fn push(&mut self, parent: Parent) {
        if parent.any_end { self.after_any.push(parent.id) } else { self.after.push(parent.id) }
    }
}

impl Dependencies {
    /// With the pages to store beside it. `None` if there are no parents.
    pub fn new(parents: Parents) -> Option<(Dependencies, Vec<Parents>)> {
        let (mut starts, mut pages, mut count, mut bytes) = (Vec::new(), Vec::<Parents>::new(), 0, 0);
        for parent in parents.iter() {
            if pages.is_empty() || bytes >= PAGE_BYTES {
                starts.push(count);
                pages.push(Parents::default());
                bytes = 0;
            }
            bytes += serde_json::to_string(&parent.id).map_or(0, |json| json.len() + 1);
            count += 1;
            pages.last_mut()?.push(parent);
        }
        match pages.len() {
            0 => None,
            1 if bytes <= INLINE_BYTES => {
                Some((Dependencies { count, inline: parents, ..Dependencies::default() }, Vec::new()))
            }
            _ => Some((Dependencies { count, pages: starts, ..Dependencies::default() }, pages)),
        }
    }

    /// The start of the page that holds this position. `None` if the parents are inline.
    pub fn page_of(&self, position: u32) -> Option<u32> {
        self.pages.iter().copied().rfind(|start| *start <= position)
    }

    /// The unlinked trial that it is stalled behind.
    pub fn behind(&self) -> Option<&str> {
        if let Some(Stall::Behind(id)) = &self.stall { Some(id) } else { None }
    }

    pub fn is_linked(&self) -> bool {
        self.linked == self.count && self.stall.is_none()
    }
}
