//! An AMD GPU's sensors in `/sys`. A read may block on a wedged GPU, so give it a thread.

use std::fs;
use std::path::PathBuf;

/// Each is `None` where the driver does not show it.
#[derive(Default)]
pub struct Sensors {
    pub celsius: Option<f32>,
    pub watts: Option<f32>,
    pub megahertz: Option<f32>,
    /// The firmware's cycles, and those of them in which heat held the GPU down. Both wrap.
    pub cycles: Option<(u32, [u32; 4])>,
}

pub fn read(address: &str) -> Sensors {
    let device = PathBuf::from("/sys/bus/pci/devices").join(address);
    let hwmon =
        fs::read_dir(device.join("hwmon")).into_iter().flatten().flatten().next().map(|entry| entry.path());
    let first = |files: &[&str], unit: f32| {
        files.iter().find_map(|file| {
            Some(fs::read_to_string(hwmon.as_ref()?.join(file)).ok()?.trim().parse::<f32>().ok()? / unit)
        })
    };
    Sensors {
        // The junction, else the edge.
        celsius: first(&["temp2_input", "temp1_input"], 1e3),
        watts: first(&["power1_input", "power1_average"], 1e6),
        megahertz: first(&["freq1_input"], 1e6),
        cycles: fs::read(device.join("gpu_metrics")).ok().and_then(|table| cycles(&table)),
    }
}

/// From versions 1.6 to 1.8 of the table. The power limit's counter is left out: a busy GPU is meant to be there.
fn cycles(table: &[u8]) -> Option<(u32, [u32; 4])> {
    let start = match table.get(2..4)? {
        [1, 6] => 32,
        [1, 7 | 8] => 40,
        _ => return None,
    };
    let (words, _) = table.get(start..start + 24)?.as_chunks();
    let word = |index: usize| u32::from_le_bytes(words[index]);
    Some((word(0), [1, 3, 4, 5].map(word)))
}
