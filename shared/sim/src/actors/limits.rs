//! What a call to the table goes through first, in a world that has DynamoDB's limits: it waits out throttling and
//! other transactions as the real store does, or gives up.

use std::time::Duration;

use spillway_control::store::{StoreError, back_off};

use super::calls::Process;
use crate::world::World;
use crate::world::capacity::{Demand, Refusal};

/// The longest that a call takes to reach the table, and about as long as a refusal takes to come back.
const WAY_THERE: Duration = Duration::from_millis(12);
/// The SDK itself repeats a throttled call that is no transaction, after up to one second and then two.
const SDK_RETRIES: u32 = 2;

impl Process {
    pub(super) async fn within_limits(&self, demand: impl Fn(&World) -> Demand + Send) -> Result<(), StoreError> {
        for retries in 0.. {
            let (pause, is_admitted) = {
                let world = &mut *self.sim.world();
                let (now, Some(demand)) = (world.now(), world.capacity.is_some().then(|| demand(world))) else { break };
                match world.capacity.get_or_insert_default().admit(self.caller.kind(), &demand, now, WAY_THERE) {
                    Ok(takes) => (takes, true),
                    Err(refusal) => (WAY_THERE + pause_after(world, &demand, refusal, retries)?, false),
                }
            };
            if !pause.is_zero() {
                self.sim.runtime.sleep(pause).await;
            }
            if is_admitted {
                break;
            }
        }
        Ok(())
    }
}

fn pause_after(world: &mut World, demand: &Demand, refusal: Refusal, retries: u32) -> Result<Duration, StoreError> {
    let error = match refusal {
        Refusal::Conflict => StoreError::Conflict,
        Refusal::Throttled => StoreError::Unavailable("a partition is over its limit".to_owned()),
    };
    let millis = match refusal {
        Refusal::Throttled if !demand.is_transaction => (retries < SDK_RETRIES).then(|| 0..=1000 << retries),
        _ => back_off(&error, retries),
    };
    Ok(world.millis(millis.ok_or(error)?))
}
