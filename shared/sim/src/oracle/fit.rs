//! Whether a trial fits a machine, by a rule that shares nothing with the engine's.

use spillway_engine::basics::needs::{Card, Hardware, Labels, Needs};
use spillway_engine::basics::units::Size;
use spillway_engine::model::trial::Trial;

use crate::world::World;
use crate::world::computer::{Computer, hardware_of};

/// A trial's own needs, and its task's where it names none.
pub(super) struct Wanted<'a> {
    world: &'a World,
    layers: Vec<&'a Needs>,
}

/// A machine has up to a tenth less than it is sold with.
fn is_enough(mib: u64, wanted: Option<Size>) -> bool {
    wanted.is_none_or(|wanted| wanted.mib - wanted.mib / 10 <= mib)
}

impl<'a> Wanted<'a> {
    pub fn by(world: &'a World, trial: &'a Trial) -> Wanted<'a> {
        Wanted::of(world, &trial.task, trial.needs_as_sent())
    }

    pub fn of(world: &'a World, task: &str, own: &'a Needs) -> Wanted<'a> {
        let of_task = world.config.tasks.get(task).map(|task| &task.needs);
        Wanted { world, layers: [own].into_iter().chain(of_task).collect() }
    }

    fn get<T>(&self, need: impl Fn(&'a Needs) -> Option<T>) -> Option<T> {
        self.layers.iter().find_map(|needs| need(needs))
    }

    pub fn gpus(&self) -> u32 {
        self.get(|needs| needs.gpus).unwrap_or(self.names_a_card().into())
    }

    pub fn names_a_card(&self) -> bool {
        self.get(|needs| needs.gpu.as_ref()).is_some() || self.get(|needs| needs.vram).is_some()
    }

    /// The models of the simulator's cards are single words.
    pub fn takes(&self, card: &Card) -> bool {
        self.get(|needs| needs.gpu.as_ref()).is_none_or(|model| card.model.as_ref() == Some(model))
            && is_enough(card.vram_mib, self.get(|needs| needs.vram))
    }

    fn fits(&self, hardware: &Hardware, instance_type: Option<&str>, labels: [Option<&Labels>; 2]) -> bool {
        let label = |key: &String| labels.iter().flatten().find_map(|labels| labels.get(key));
        let mut keys = self.layers.iter().flat_map(|needs| needs.labels.keys());
        cards_of(hardware).iter().filter(|card| self.takes(card)).count() >= self.gpus() as usize
            && self.get(|needs| needs.cpus).is_none_or(|cpus| cpus.thousandths <= u64::from(hardware.cpus) * 1000)
            && is_enough(hardware.memory_mib, self.get(|needs| needs.memory))
            && self.get(|needs| needs.instance_type.as_deref()).is_none_or(|name| instance_type == Some(name))
            && keys.all(|key| label(key) == self.get(|needs| needs.labels.get(key)))
    }

    pub fn fits_computer(&self, computer: &Computer) -> bool {
        let of_pool = self.world.config.pools.get(&computer.pool).map(|pool| &pool.labels);
        let instance_type = computer.instance.as_ref().map(|instance| instance.instance_type.as_str());
        self.fits(&computer.hardware, instance_type, [Some(&computer.labels), of_pool])
    }

    /// Whether it is a cluster whose allocations would do, or a cloud pool each of whose types would.
    pub fn fits_pool(&self, name: &str) -> bool {
        if let Some(pool) = self.world.config.pools.get(name).filter(|pool| pool.scheduler.is_some()) {
            let hardware = hardware_of(self.world.cluster.site.like).unwrap_or_default();
            return self.fits(&hardware, None, [Some(&pool.labels), None]);
        }
        self.world.config.pools.get(name).filter(|pool| pool.kind().has_group()).is_some_and(|pool| {
            let fits =
                |name| hardware_of(name).is_some_and(|it| self.fits(&it, Some(name), [Some(&pool.labels), None]));
            pool.instance_types.iter().map(String::as_str).all(fits)
        })
    }

    /// Until EC2 has described a type, nobody can say that it falls short.
    pub fn may_fit_pool(&self, name: &str) -> bool {
        let mut types = self.world.config.pools.get(name).into_iter().flat_map(|pool| &pool.instance_types);
        self.fits_pool(name) || !types.all(|name| self.world.is_described(name))
    }

    pub fn fits_the_cloud(&self) -> bool {
        self.world.config.pools.keys().any(|pool| self.fits_pool(pool))
    }

    /// Any computer may yet join a base pool, but none has an instance type, and none is one tenant's alone.
    pub fn fits_nothing(&self, tenant: &str) -> bool {
        let (pools, shares) = (&self.world.config.pools, !self.world.limits_of(tenant).dedicated);
        let may_use_base =
            pools.values().any(|pool| pool.base) && self.get(|needs| needs.instance_type.as_ref()).is_none() && shares;
        !may_use_base && !pools.iter().any(|(name, pool)| self.fits_pool(name) && (shares || pool.scheduler.is_none()))
    }
}

pub(super) fn cards_of(hardware: &Hardware) -> Vec<Card> {
    match &hardware.cards[..] {
        [] => vec![Card { model: hardware.gpu.clone(), vram_mib: hardware.vram_mib }; hardware.gpus as usize],
        unlike => unlike.to_vec(),
    }
}
