//! A group's warm pool. Its machines boot, run their agent for a while, and are stopped. No listing shows them, but EC2
//! tells of each start and stop, under the id that the machine will later work under.

use std::time::Duration;

use spillway_control::agent::Departure;
use spillway_engine::basics::time::{MINUTE, SECOND, Time};
use spillway_engine::model::news::MachineNews;

use crate::world::World;

/// What the launch hook allows after the boot. The template's ten minutes would outlast most storms.
const WARMING: Duration = MINUTE.saturating_mul(2);

impl World {
    pub fn warm_one_up(&mut self, group: &str) {
        let (id, now) = (self.create_computer(group), self.now());
        // It is no machine of the group yet, so nothing can end it and no limit counts it.
        self.computer(&id).instance.iter_mut().for_each(|instance| instance.ending_at = Some(now));
        self.log(|| format!("{group}: launches {id} into its warm pool"));
        self.tell(&id, MachineNews::Launched);

        let boot = self.seconds(self.quirks.boot / 2..=self.quirks.boot);
        let [booting, stopping, stopped] = [id.clone(), id.clone(), id];
        self.after(boot, move |world| world.start_agent(&booting));
        self.after(boot + WARMING, move |world| {
            world.tell(&stopping, MachineNews::Ending);
            world.computer(&stopping).signal = world.quirks.shuts_down_gently.then_some(Departure::Signalled);
        });
        let group = group.to_owned();
        self.after(boot + WARMING + SECOND * 20, move |world| {
            world.power_off(&stopped);
            world.tell(&stopped, MachineNews::Ended);
            let now = world.now();
            world.groups.entry(group).and_modify(|group| group.warm.push((now, stopped)));
        });
    }

    /// Powers on a machine that was stopped when the launch was decided on, and begins to warm another in its place.
    pub(super) fn take_warm(&mut self, group: &str, decided_at: Time) -> Option<String> {
        let (now, warm) = (self.now(), &mut self.groups.get_mut(group)?.warm);
        let (_, id) = warm.remove(warm.iter().rposition(|(stopped_at, _)| *stopped_at < decided_at)?);
        let computer = self.computer(&id);
        computer.is_off = false;
        computer.instance.iter_mut().for_each(|instance| (instance.launched_at, instance.ending_at) = (now, None));
        self.warm_one_up(group);
        Some(id)
    }
}
