//! What a node is made of, in a few lines for the report.

use cvs_model::host::Host;
use cvs_model::reading::Reading;
use cvs_model::record::Record;
use cvs_model::rundir::Run;

use super::models;

/// Each surveyed node's lines, oldest survey first.
pub fn inventory(runs: &[Run]) -> Vec<(&str, Vec<String>)> {
    let mut steps: Vec<_> = runs.iter().flat_map(|run| &run.steps).collect();
    steps.sort_by_key(|step| &step.launch.started);
    let files = steps.into_iter().flat_map(|step| &step.files);
    let surveys = files.flat_map(|file| file.records.iter().map(move |record| (file.node.as_str(), record)));
    surveys
        .filter_map(
            |(node, record)| if let Record::Host(host) = record { Some((node, lines(host))) } else { None },
        )
        .collect()
}

fn lines(host: &Host) -> Vec<String> {
    let serial =
        |number: &Reading<String>| format!("serial number {}", number.as_deref().unwrap_or("not readable"));
    let system = &host.system;
    let names = [&system.product_name, &system.cpu_model].into_iter().flatten().cloned();
    let server = names.chain([serial(&system.serial_number)]).collect::<Vec<_>>().join(", ");
    let gpus = host.gpus.iter().flatten().map(|gpu| {
        format!("GPU {}: {}, {}", gpu.place.address, models::name(gpu), serial(&gpu.serial_number))
    });
    let nics = host.nics.iter().flatten().map(|nic| {
        let facts = [nic.place.as_ref().map(|place| &place.address), nic.model.as_ref()];
        format!("NIC {}: {}", nic.name, facts.into_iter().flatten().cloned().collect::<Vec<_>>().join(", "))
    });
    [server].into_iter().chain(gpus).chain(nics).collect()
}
