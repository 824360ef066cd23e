//! Where a trial stands in its array, and towards what it comes after.

use crate::basics::time::Time;
use crate::model::array::{Element, member_id};
use crate::model::dependency::Dependencies;
use crate::model::trial::{Entry, Trial, TrialState};

impl Trial {
    pub fn index(&self) -> Option<u32> {
        self.element.as_ref().map(|element| element.index)
    }

    /// The array that it is a member of. Its input is stored there.
    pub fn member_of(&self) -> Option<&str> {
        self.element.as_ref().filter(|element| element.is_member(&self.id)).map(|element| element.array.as_str())
    }

    pub fn element_at(&self, index: u32) -> Element {
        Element { array: self.id.clone(), since: self.submitted_at, index }
    }

    /// Whether this is a head that has yet to come to that index.
    pub fn will_make(&self, index: u32) -> bool {
        self.array.as_ref().is_some_and(|array| (array.made..array.size).contains(&index))
    }

    /// Whether this is a head that has counted the end of every member. A retry of one may still run.
    pub fn has_all_ended(&self) -> bool {
        self.array.as_ref().is_some_and(|array| array.made == array.size && array.ended >= array.size)
    }

    /// A head's member, as it is when it is made.
    pub fn member(&self, index: u32) -> Trial {
        Trial {
            id: member_id(&self.id, index),
            element: Some(self.element_at(index)),
            has_dependants: self.array.as_ref().is_some_and(|array| array.has_named_members),
            retry_of: self.retry_of.as_ref().map(|array| member_id(array, index)),
            array: None,
            after: None,
            cancel: None,
            ..self.clone()
        }
    }

    /// What it comes after, while it still waits for that.
    pub fn blocked_by(&self) -> Option<&Dependencies> {
        let is_doomed = self.cancel.is_some() || self.array.as_ref().is_some_and(|array| array.fate.is_some());
        self.after.as_deref().filter(|_| self.state == TrialState::Waiting && self.ready_at.is_none() && !is_doomed)
    }

    pub fn is_unlinked(&self) -> bool {
        self.blocked_by().is_some_and(|after| !after.is_linked())
    }

    /// Whether it has an entry in a queue. A trial that waits for others has none, nor has the head of an array.
    pub fn is_queued(&self) -> bool {
        self.state == TrialState::Waiting && self.array.is_none() && (self.after.is_none() || self.ready_at.is_some())
    }
}

impl Entry {
    /// Time that it spent waiting for other trials is not the pools' to make up for.
    pub fn waits_since(&self) -> Time {
        self.ready_at.map_or(self.submitted_at, |at| at.max(self.submitted_at))
    }
}
