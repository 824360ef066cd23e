//! How the records that stand by themselves are written, and where.

use std::time::Duration;

use crate::basics::time::{DAY, Time};
use crate::model::decision::Decision;
use crate::model::event::Event;
use crate::model::ledger::Usage;
use crate::model::news::ProviderNews;
use crate::model::trial::Entry;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Wake, Write};

const DECISIONS_KEPT: Duration = DAY.saturating_mul(30);

impl Event {
    /// Puts the event in the outbox, in the same transaction as what it tells of.
    pub fn into_write(self, now: Time) -> Write {
        let subject = match &self.id {
            Some(id) => format!("trial#{id}"),
            None => format!("{}#{:?}#{:?}", self.state, self.message_id, self.tenant),
        };
        Write::put(Key::event(now, &subject, self.seq), Record::Event(self)).waking(Wake::Notifier)
    }
}

impl ProviderNews {
    pub fn into_write(self) -> Write {
        let record = Record::ProviderNews(self);
        Write::put(Key::provider_news(&record.encode()), record).waking(Wake::Scaler)
    }
}

impl Decision {
    pub fn into_write(self) -> Write {
        let (at, record) = (self.at, Record::Decision(self));
        Write::put(Key::decision(at, &record.encode()), record).expiring(at + DECISIONS_KEPT)
    }
}

impl Entry {
    pub fn key(&self) -> Key {
        // An array's members share their date, and their ids would put the tenth before the second.
        let place = self.element.as_ref().map(|element| format!("{:06}#{}", element.index, self.id));
        let key = Key::waiting(&self.queue, self.priority, self.submitted_at, "");
        match place {
            Some(place) => Key { sk: format!("{}.{place}", key.sk.trim_end_matches('#')), ..key },
            None => Key { sk: key.sk + &self.id, ..key },
        }
    }
}

impl Usage {
    pub fn key(&self) -> Key {
        Key::usage(&self.day, &self.pool, self.tenant.as_deref())
    }
}
