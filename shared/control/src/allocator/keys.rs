//! An allocation's keys: the asking, by the allocator or by the agent in the job, and the answer of `grants`.

use std::sync::atomic::{AtomicBool, Ordering};

use spillway_engine::basics::names::{allocator_mailbox, parts_of_allocation};
use spillway_engine::basics::time::{DAY, Time};
use spillway_engine::model::allocation_keys::{KeysAnswer, KeysRequest, policy};
use spillway_engine::model::allocator::AllocatorOrders;
use spillway_engine::model::files::access::{Keys, Proof, Secret};
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::files::{GrantError, Roles, Unassumed, Unreached};
use crate::store::{Store, read};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unequipped {
    #[error("{0}")]
    Passing(String),
    /// Somebody has to mend something.
    #[error("{0}")]
    Lasting(String),
}

/// Beside an agent's proof for files, which has a secret of its own.
fn proof_key(mailbox: &str) -> Key {
    Key { sk: "keys-proof".to_owned(), ..Key::proof(mailbox) }
}

/// Invokes the `grants` function.
pub trait KeyGrants: Sync {
    fn invoke(&self, request: &KeysRequest) -> impl Future<Output = Result<KeysAnswer, Unreached>> + Send;
}

pub struct KeyAsker<S, G> {
    store: S,
    grants: G,
    mailbox: String,
    secret: Secret,
    has_proved: AtomicBool,
}

impl<S: Store, G: KeyGrants> KeyAsker<S, G> {
    /// `secret` comes from the system's source of randomness, with 128 bits or more.
    pub fn new(store: S, grants: G, mailbox: &str, secret: Secret) -> Self {
        KeyAsker { store, grants, mailbox: mailbox.to_owned(), secret, has_proved: AtomicBool::new(false) }
    }

    /// Only the proof's expiry depends on `clock`.
    pub async fn ask(&self, allocation: &str, clock: Time) -> Result<Keys, Unequipped> {
        let passing = |cause: &str| Unequipped::Passing(format!("cannot get keys for an allocation: {cause}"));
        let lasting = |cause: &str| Unequipped::Lasting(format!("cannot get keys for an allocation: {cause}"));
        let (mailbox, secret) = (self.mailbox.clone(), self.secret.clone());
        let request = KeysRequest { allocation: allocation.to_owned(), mailbox, secret };
        for _ in 0..2 {
            if !self.has_proved.load(Ordering::Relaxed) {
                let write = Write::put(proof_key(&self.mailbox), Record::Proof(Proof::of(&self.secret)));
                let written = self.store.commit(&[write.expiring(clock + DAY * 7)]).await;
                written.map_err(|error| passing(&error.to_string()))?;
                self.has_proved.store(true, Ordering::Relaxed);
            }
            match self.grants.invoke(&request).await {
                Ok(KeysAnswer::Granted(keys)) => return Ok(keys),
                Ok(KeysAnswer::Unproven) => self.has_proved.store(false, Ordering::Relaxed),
                Ok(KeysAnswer::NotOrdered) => return Err(passing("the scaler no longer orders it")),
                Ok(KeysAnswer::NotSetUp) | Err(Unreached::Missing) => {
                    return Err(lasting("the deployment has no role for allocations; run `spillway deploy`"));
                }
                Err(Unreached::Denied) => {
                    return Err(lasting("these keys may not invoke `grants`; give them infra/allocator.yaml's policy"));
                }
                Err(Unreached::Passing(cause)) => return Err(passing(&format!("the function `grants`: {cause}"))),
            }
        }
        Err(passing("somebody else writes to this mailbox"))
    }
}

pub struct KeyGrantor<'a, S, R> {
    pub store: &'a S,
    /// Assumes the allocations' role. A stack of an earlier release has none.
    pub roles: Option<&'a R>,
    pub partition: &'a str,
    pub deployment: &'a str,
}

impl<S: Store, R: Roles> KeyGrantor<'_, S, R> {
    pub async fn answer(&self, request: &KeysRequest) -> Result<KeysAnswer, GrantError> {
        let KeysRequest { allocation: name, mailbox, secret } = request;
        let is_asker = |(pool, _): &(&str, &str)| mailbox == name || *mailbox == allocator_mailbox(pool);
        let Some((pool, _)) = parts_of_allocation(name).filter(is_asker) else { return Ok(KeysAnswer::NotOrdered) };
        let (proof, orders) = (proof_key(mailbox), Key::allocator_orders(pool));
        let (proof, orders) =
            futures::try_join!(read::<Proof>(self.store, &proof), read::<AllocatorOrders>(self.store, &orders))?;
        if proof.is_none_or(|proof| proof.value != Proof::of(secret)) {
            return Ok(KeysAnswer::Unproven);
        }
        if orders.is_none_or(|orders| orders.value.allocations.iter().all(|order| order.name != *name)) {
            return Ok(KeysAnswer::NotOrdered);
        }
        let Some(roles) = self.roles else { return Ok(KeysAnswer::NotSetUp) };
        match roles.assume(name, &policy(self.partition, self.deployment, name)).await {
            Ok(keys) => Ok(KeysAnswer::Granted(keys)),
            Err(Unassumed::TooLarge) => Err(GrantError::Role("STS finds an allocation's policy too large".into())),
            Err(Unassumed::Failed(cause)) => Err(GrantError::Role(cause)),
        }
    }
}
