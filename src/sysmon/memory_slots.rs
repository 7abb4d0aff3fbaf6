//! The memory slots and their modules, as the firmware describes them.

use std::fmt::{self, Display, Formatter};

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    text::{Label, reading, with_unit},
    units::Bytes,
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Slot {
    name: Option<Label>,
    /// Null for an empty slot.
    module: Option<Module>,
}

#[derive(Serialize, JsonSchema)]
struct Module {
    size_bytes: Option<Bytes>,
    kind: Option<Label>,
    /// Megatransfers per second.
    speed_mts: Option<u32>,
}

#[cfg(windows)]
pub(crate) fn read() -> Option<Vec<Slot>> {
    let table = smbioslib::table_load_from_device().ok()?;
    Some(table.defined_struct_iter().map(|device| from_smbios(&device)).collect())
}

#[cfg(windows)]
fn from_smbios(device: &smbioslib::SMBiosMemoryDevice) -> Slot {
    use smbioslib::{MemoryDeviceType, MemorySize, MemorySizeExtended, MemorySpeed};

    let size = match (device.size(), device.extended_size()) {
        (Some(MemorySize::Kilobytes(size)), _) => Some(bytesize::kib(size)),
        (Some(MemorySize::Megabytes(size)), _) => Some(bytesize::mib(size)),
        (_, Some(MemorySizeExtended::Megabytes(size))) => Some(bytesize::mib(size)),
        _ => None,
    };
    let kind = device.memory_type().map(|kind| kind.value).filter(|kind| {
        !matches!(
            kind,
            MemoryDeviceType::Other | MemoryDeviceType::Unknown | MemoryDeviceType::None
        )
    });
    let mts = |speed| match speed {
        Some(MemorySpeed::MTs(speed)) => Some(u32::from(speed)),
        _ => None,
    };
    Slot {
        name: device.device_locator().to_utf8_lossy().map(Label::new),
        module: (device.size() != Some(MemorySize::NotInstalled)).then(|| Module {
            size_bytes: size.map(Bytes),
            kind: kind.map(|kind| Label::new(format!("{kind:?}").to_uppercase())),
            speed_mts: mts(device.configured_memory_speed()).or(mts(device.speed())),
        }),
    }
}

/// Reads the slots from udev's copy of the SMBIOS table. On Linux only root may read the table
/// itself.
#[cfg(not(windows))]
pub(crate) fn read() -> Option<Vec<Slot>> {
    std::fs::read_to_string("/run/udev/data/+dmi:id").ok().as_deref().map(from_udev)
}

#[cfg(not(windows))]
fn from_udev(database: &str) -> Vec<Slot> {
    let slot = |index| {
        let prefix = format!("E:MEMORY_DEVICE_{index}_");
        let properties: Vec<_> = database
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix)?.split_once('='))
            .collect();
        let get = |key| properties.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        let speed = get("CONFIGURED_SPEED_MTS").or(get("SPEED_MTS"));
        (!properties.is_empty()).then(|| Slot {
            name: get("LOCATOR").map(Label::new),
            module: (get("PRESENT") != Some("0")).then(|| Module {
                size_bytes: get("SIZE").and_then(|size| size.parse().ok()).map(Bytes),
                kind: get("TYPE").filter(|&kind| kind != "Unknown").map(Label::new),
                speed_mts: speed.and_then(|speed| speed.parse().ok()),
            }),
        })
    };
    (0..).map_while(slot).collect()
}

impl Display for Slot {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}: ", reading(&self.name))?;
        let Some(Module { size_bytes, kind, speed_mts }) = &self.module else {
            return f.write_str("empty");
        };
        let speed = with_unit(speed_mts, " MT/s");
        write!(f, "size {}, type {}, speed {speed}", reading(size_bytes), reading(kind))
    }
}

#[cfg(all(test, not(windows)))]
mod tests {
    use super::*;

    #[test]
    fn udev_lists_full_and_empty_slots() {
        let slots = from_udev(
            "E:MEMORY_ARRAY_NUM_DEVICES=3
E:MEMORY_DEVICE_0_SIZE=17179869184
E:MEMORY_DEVICE_0_BANK_LOCATOR=BANK 0
E:MEMORY_DEVICE_0_LOCATOR=DIMM A
E:MEMORY_DEVICE_0_TYPE=DDR4
E:MEMORY_DEVICE_0_SPEED_MTS=3200
E:MEMORY_DEVICE_0_CONFIGURED_SPEED_MTS=2933
E:MEMORY_DEVICE_1_PRESENT=0
E:MEMORY_DEVICE_1_LOCATOR=DIMM B
E:MEMORY_DEVICE_2_SIZE=1073741824
E:MEMORY_DEVICE_2_LOCATOR=DIMM C
",
        );
        assert_eq!(
            slots.iter().map(Slot::to_string).collect::<Vec<_>>(),
            [
                "DIMM A: size 16.0 GiB, type DDR4, speed 2933 MT/s",
                "DIMM B: empty",
                "DIMM C: size 1.0 GiB, type not available, speed not available",
            ]
        );
    }
}
