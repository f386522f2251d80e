//! Builds, checks and applies the [`GuestModel`].

use cpu::cpuid;
use cpu::vector::vendor_estimates;
use kernel_shim::model::{Layout, REVISION, Schedule};
use shadow::heap::Placement;

use crate::intercept::replaceable_functions;
use crate::options::GuestModel;

impl GuestModel {
    /// This release's own.
    pub fn new(cpu: cpuid::Model, portable_estimates: bool) -> GuestModel {
        GuestModel {
            layout: Layout::default(),
            schedule: Schedule::default(),
            kernel_revision: REVISION,
            placement: Placement::default(),
            replaced: replaceable_functions().map(String::from).collect(),
            cpuid: cpu.table(),
            portable_estimates,
            wraps_functions: true,
            preemptions: Vec::new(),
        }
    }

    /// Says what this release cannot provide, if anything.
    pub fn from_json(text: &str) -> Result<GuestModel, String> {
        let model: GuestModel = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let is_unknown = |name: &&String| replaceable_functions().all(|known| known != *name);
        match model.replaced.iter().find(is_unknown) {
            Some(name) => Err(format!("no replacement for `{name}`")),
            None if model.kernel_revision > REVISION => Err("a newer kernel revision".into()),
            None if model.layout.is_valid() && model.schedule.is_valid() && model.placement.is_valid() => {
                Ok(model)
            }
            None => Err("a number out of range".into()),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a model is plain data")
    }

    /// The model with the fields of a JSON object in place of its own.
    pub fn amended(&self, changes: &str) -> Result<GuestModel, String> {
        fn merge(old: &mut serde_json::Value, new: serde_json::Value) {
            match (old, new) {
                (serde_json::Value::Object(old), serde_json::Value::Object(new)) => {
                    new.into_iter().for_each(|(key, new)| merge(old.entry(key).or_insert(().into()), new))
                }
                (old, new) => *old = new,
            }
        }
        let mut model = serde_json::to_value(self).expect("a model is plain data");
        merge(&mut model, serde_json::from_str(changes).map_err(|error| error.to_string())?);
        GuestModel::from_json(&model.to_string())
    }

    /// Sets up the parts that hold for the whole process.
    pub(crate) fn configure_processor(&self) {
        cpuid::pin(self.cpuid.clone());
        if self.portable_estimates {
            vendor_estimates::use_portable();
        }
    }
}
