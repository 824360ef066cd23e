//! What a trial asks for, what a machine has, and the one rule that says whether they fit.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::basics::text::quote;
use crate::basics::units::{Cpus, Size};

pub type Labels = BTreeMap<String, String>;

/// An alias cannot carry a name into the API's description, so this stands for it there.
#[derive(JsonSchema)]
#[schemars(rename = "Labels", with = "Labels", description = "")]
pub struct LabelsSchema;

/// What a worker must have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    /// With a unit, such as "32GiB".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1024))]
    pub gpus: Option<u32>,
    /// A model, such as "A10G".
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub gpu: Option<String>,
    /// Of each GPU, such as "24GiB".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vram: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub instance_type: Option<String>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schemars(with = "LabelsSchema")]
    pub labels: Labels,
}

/// A machine as EC2 or its agent describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    pub cpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    pub gpu: Option<String>,
    /// Of the smallest GPU, as is the model. Zero if it is not known.
    pub vram_mib: u64,
    /// Each GPU by its position, where they are not all alike.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<Card>,
}

/// One GPU, or one MIG slice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub model: Option<String>,
    /// Zero if it is not known.
    pub vram_mib: u64,
}

/// An amount of a machine: all of it, what is free, or what one trial holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: Cpus,
    pub memory: Size,
    pub gpus: u32,
}

/// The first need that a machine does not meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmet<'a> {
    InstanceType(&'a str),
    Label(&'a str, &'a str),
    Gpus(u32),
    Gpu(&'a str),
    Vram(Size),
    Cpus(Cpus),
    Memory(Size),
}

impl Needs {
    /// These needs, with the task's filling in whatever they leave out.
    pub fn over(&self, task: &Needs) -> Needs {
        Needs {
            cpus: self.cpus.or(task.cpus),
            memory: self.memory.or(task.memory),
            gpus: self.gpus.or(task.gpus),
            gpu: self.gpu.clone().or_else(|| task.gpu.clone()),
            vram: self.vram.or(task.vram),
            instance_type: self.instance_type.clone().or_else(|| task.instance_type.clone()),
            labels: task.labels.clone().into_iter().chain(self.labels.clone()).collect(),
        }
    }

    /// Each amount rounded up to one of four steps between a power of two and the next. Trials of one class share a queue.
    pub fn class(&self) -> Needs {
        let round_up = |amount: u64| {
            let step = 1 << amount.max(4).ilog2() >> 2;
            amount.div_ceil(step).saturating_mul(step)
        };
        let size = |size: Size| Size { mib: round_up(size.mib) };
        let cpus = |cpus: Cpus| Cpus { thousandths: round_up(cpus.thousandths.div_ceil(125)).saturating_mul(125) };
        let class = Needs {
            cpus: self.cpus.map(cpus),
            memory: self.memory.map(size),
            vram: self.vram.map(size),
            ..self.clone()
        };
        // The largest amounts would round to more than can be written.
        let reads_back =
            serde_json::to_value(&class).and_then(serde_json::from_value::<Needs>).is_ok_and(|it| it == class);
        if class == *self || reads_back { class } else { self.clone() }
    }

    /// Naming a model or VRAM asks for one GPU.
    pub fn gpu_count(&self) -> Option<u32> {
        self.gpus.or((self.gpu.is_some() || self.vram.is_some()).then_some(1))
    }

    pub fn asks_for_hardware(&self) -> bool {
        self.cpus.is_some() || self.memory.is_some() || self.gpu_count().is_some_and(|gpus| gpus > 0)
    }

    pub fn unmet(&self, hardware: &Hardware, instance_type: Option<&str>, labels: &Labels) -> Option<Unmet<'_>> {
        self.unmet_by_name(instance_type, labels).or_else(|| self.unmet_by_hardware(hardware))
    }

    /// The part of the rule that can be judged without knowing the hardware.
    pub fn unmet_by_name(&self, instance_type: Option<&str>, labels: &Labels) -> Option<Unmet<'_>> {
        let other_type = |wanted: &&str| !instance_type.is_some_and(|actual| actual.eq_ignore_ascii_case(wanted));
        let missing_label = || self.labels.iter().find(|(key, value)| labels.get(*key) != Some(value));
        (self.instance_type.as_deref().filter(other_type).map(Unmet::InstanceType))
            .or_else(|| missing_label().map(|(key, value)| Unmet::Label(key, value)))
    }

    pub fn unmet_by_hardware(&self, hardware: &Hardware) -> Option<Unmet<'_>> {
        let whole = hardware.resources();
        let gpus = self.gpu_count().unwrap_or(0);
        let too_few = |suits: &dyn Fn(Option<&str>, u64) -> bool| match &hardware.cards[..] {
            [] => gpus > 0 && !suits(hardware.gpu.as_deref(), hardware.vram_mib),
            cards => cards.iter().filter(|card| suits(card.model.as_deref(), card.vram_mib)).count() < gpus as usize,
        };
        ((gpus > whole.gpus).then_some(Unmet::Gpus(gpus)))
            .or_else(|| self.gpu.as_deref().filter(|_| too_few(&|model, _| self.takes_model(model))).map(Unmet::Gpu))
            .or_else(|| self.vram.filter(|_| too_few(&|model, mib| self.takes(model, mib))).map(Unmet::Vram))
            .or_else(|| self.cpus.filter(|wanted| *wanted > whole.cpus).map(Unmet::Cpus))
            .or_else(|| self.memory.filter(|wanted| *wanted > whole.memory).map(Unmet::Memory))
    }

    fn takes_model(&self, model: Option<&str>) -> bool {
        self.gpu.as_deref().is_none_or(|wanted| model.is_some_and(|model| names_model(wanted, model)))
    }

    fn takes(&self, model: Option<&str>, vram_mib: u64) -> bool {
        self.takes_model(model) && self.vram.is_none_or(|wanted| wanted <= Size { mib: vram_mib }.as_sold())
    }

    /// Of these positions, the ones whose cards would do, from the smallest. So large cards stay free for large trials.
    pub fn suitable(&self, cards: &[Card], positions: &[u32]) -> Vec<u32> {
        let card = |position: &u32| &cards[*position as usize];
        let suits = |position: &u32| self.takes(card(position).model.as_deref(), card(position).vram_mib);
        let mut suitable: Vec<u32> = positions.iter().copied().filter(suits).collect();
        suitable.sort_by_key(|position| card(position).vram_mib);
        suitable
    }

    /// What a trial holds of a machine. One that does not mention GPUs gets a slot's even share of them.
    pub fn share_of(&self, whole: Resources, slots: u32) -> Resources {
        Resources {
            cpus: self.cpus.unwrap_or_default(),
            memory: self.memory.unwrap_or_default(),
            gpus: self.gpu_count().unwrap_or(whole.gpus / slots.max(1)),
        }
    }
}

/// Whether `wanted` is whole words of `model`: `A100` names `NVIDIA A100-SXM4-40GB`, and `A10` does not.
fn names_model(wanted: &str, model: &str) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        let is_brand = |word: &str| ["nvidia", "tesla", "geforce"].iter().any(|brand| word.eq_ignore_ascii_case(brand));
        text.split(|c: char| !c.is_alphanumeric()).filter(move |word| !word.is_empty() && !is_brand(word))
    }
    words(wanted).all(|word| words(model).any(|other| other.eq_ignore_ascii_case(word)))
}

impl Hardware {
    pub fn with_cards(self, mut cards: Vec<Card>) -> Hardware {
        let gpus = u32::try_from(cards.len()).unwrap_or(u32::MAX);
        let smallest = cards.iter().min_by_key(|card| card.vram_mib).cloned().unwrap_or_default();
        if cards.iter().all(|card| *card == smallest) {
            cards.clear();
        }
        Hardware { gpus, gpu: smallest.model, vram_mib: smallest.vram_mib, cards, ..self }
    }

    pub fn resources(&self) -> Resources {
        let memory = Size { mib: self.memory_mib }.as_sold();
        Resources { cpus: Cpus::whole(self.cpus.into()), memory, gpus: self.gpus }
    }
}

impl Resources {
    pub fn covers(self, other: Resources) -> bool {
        self.cpus >= other.cpus && self.memory >= other.memory && self.gpus >= other.gpus
    }

    pub fn less(self, other: Resources) -> Resources {
        Resources {
            cpus: Cpus { thousandths: self.cpus.thousandths.saturating_sub(other.cpus.thousandths) },
            memory: Size { mib: self.memory.mib.saturating_sub(other.memory.mib) },
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }

    pub fn least(self, other: Resources) -> Resources {
        self.less(self.less(other))
    }
}

impl fmt::Display for Unmet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Unmet::InstanceType(name) => write!(f, "instance_type = {}", quote(name)),
            Unmet::Label(key, value) => write!(f, "the label {} = {}", quote(key), quote(value)),
            Unmet::Gpus(gpus) => write!(f, "gpus = {gpus}"),
            Unmet::Gpu(model) => write!(f, "gpu = {}", quote(model)),
            Unmet::Vram(size) => write!(f, "vram = {size}"),
            Unmet::Cpus(cpus) => write!(f, "cpus = {cpus}"),
            Unmet::Memory(size) => write!(f, "memory = {size}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unmet(needs: &str) -> Option<String> {
        let g5 = Hardware {
            cpus: 8,
            memory_mib: 31_700,
            gpus: 1,
            gpu: Some("NVIDIA A10G".into()),
            vram_mib: 22_888,
            cards: Vec::new(),
        };
        let labels = Labels::from([("site".into(), "eu".into())]);
        let needs: Needs = serde_json::from_str(needs).unwrap();
        needs.unmet(&g5, Some("g5.2xlarge"), &labels).map(|need| need.to_string())
    }

    #[test]
    fn a_machine_fits_what_it_is_sold_as() {
        let needs = r#"{"cpus":8,"memory":"32GiB","gpu":"a10g","vram":"24GiB","instance_type":"g5.2xlarge",
                        "labels":{"site":"eu"}}"#;
        assert_eq!(unmet(needs), None);
    }

    #[test]
    fn the_unmet_need_is_named() {
        for (needs, named) in [
            (r#"{"cpus":8.5}"#, "cpus = 8.5"),
            (r#"{"memory":"33GiB"}"#, "memory = 33GiB"),
            (r#"{"gpus":2}"#, "gpus = 2"),
            (r#"{"gpu":"A10"}"#, r#"gpu = "A10""#),
            (r#"{"vram":"25GiB"}"#, "vram = 25GiB"),
            (r#"{"instance_type":"g5.xlarge"}"#, r#"instance_type = "g5.xlarge""#),
            (r#"{"labels":{"site":"us"}}"#, r#"the label "site" = "us""#),
        ] {
            assert_eq!(unmet(needs).as_deref(), Some(named));
        }
    }
}
