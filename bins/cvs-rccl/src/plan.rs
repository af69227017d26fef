//! From the flags, the config and what the nodes have, to the cases that will run and their shape.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cvs_launch::launcher::Launcher;
use cvs_launch::slurm::Allocation;
use cvs_launch::{task, topology};
use cvs_model::site_row::SiteRow;
use cvs_model::snapshot::Description;
use cvs_model::text::counted;
use cvs_suites::rccl::Config;
use cvs_suites::rccl::collectives::{ALL_REDUCE, COLLECTIVES, Collective};
use cvs_suites::rccl::plan::{Case, HOST_INFO, Layout, NETWORK_INFO, Settings, TRANSPORT, expected_links};
use cvs_suites::rccl::sweep::{Axes, Setting};
use itertools::{Itertools, iproduct};

use crate::flags::Flags;
use crate::site::Site;

pub struct Request<'a> {
    pub flags: &'a Flags,
    pub config: &'a Config,
    pub site_rows: &'a [SiteRow],
    pub site: Site,
    pub allocation: Option<&'a Allocation>,
}

impl Request<'_> {
    pub fn nodes(&self) -> Vec<String> {
        self.allocation.map_or(vec![task::node_name()], |job| job.nodes.clone())
    }

    pub fn is_between_nodes(&self) -> bool {
        !self.flags.single_node && self.allocation.is_some_and(|job| job.nodes.len() > 1)
    }

    /// Within a node no MPI is needed: one process drives every GPU, unless `mpirun` was asked for.
    pub fn is_one_process(&self) -> bool {
        !self.is_between_nodes() && self.flags.launcher != Some(Launcher::Mpirun)
    }

    /// In the order in which they are tried. Whoever has set `mpirun` up means it to be used.
    pub fn launchers(&self) -> Vec<Launcher> {
        let mut launchers = Launcher::choices(self.flags.launcher);
        if self.config.mpi_dir.is_some() || self.flags.mpirun_flags.is_some() {
            launchers.rotate_right(1);
        }
        launchers
    }

    /// How long a launch may go without a new row.
    pub fn patience(&self) -> Duration {
        let options = &self.config.options;
        let of_a_slow_row = Duration::from_secs((options.traffic(options.end_bytes) / 10e9) as u64);
        self.flags.timeout.unwrap_or(of_a_slow_row.max(Duration::from_secs(300)))
    }

    fn collects(&self) -> Vec<String> {
        let is_asked = |name: &String| self.flags.tests.is_empty() || self.flags.tests.contains(name);
        [HOST_INFO, NETWORK_INFO].map(String::from).into_iter().filter(is_asked).collect()
    }

    /// `None` where nobody named any.
    pub fn named_programs(&self) -> Option<Vec<String>> {
        if self.flags.tests.is_empty() {
            return self.config.programs.clone();
        }
        let programs = self.flags.tests.iter().filter(|name| !self.collects().contains(name));
        Some(programs.unique().cloned().collect())
    }

    fn axes(&self) -> Option<Axes> {
        let Config { regression, flat_sweep, .. } = self.config;
        match self.flags.regression {
            true => regression.clone().or(flat_sweep.clone()).or(Some(Axes::usual(self.is_between_nodes()))),
            false => flat_sweep.clone().filter(|_| self.is_between_nodes()),
        }
    }

    /// The switches above each node, for a pairwise run.
    fn switches(&self, described: &BTreeMap<String, Description>) -> Result<BTreeMap<String, Vec<String>>> {
        ensure!(self.is_between_nodes(), "rccl_pairwise needs a job of two or more nodes; submit with -N");
        let nodes = self.nodes();
        let own = |node: &String| described.get(node).map(|node| node.switches.clone()).unwrap_or_default();
        let chosen = topology::chosen(self.flags.scopes.as_deref(), &nodes)?;
        Ok(chosen.unwrap_or_else(|| nodes.iter().map(|node| (node.clone(), own(node))).collect()))
    }

    fn cases(&self, notes: &mut Vec<String>) -> Vec<Case> {
        let data_types = &self.config.limits.data_types;
        let case = |test: &str, data_type: &String, setting| Case {
            test: test.into(),
            data_type: data_type.clone(),
            setting,
            origin: None,
        };
        if self.flags.pairwise {
            return vec![case(&ALL_REDUCE.program(), &data_types[0], Setting::new())];
        }
        let is_usual =
            |own: &&Collective| if self.flags.regression { *own == ALL_REDUCE } else { own.by_default };
        let usual = || COLLECTIVES.iter().filter(is_usual).map(Collective::program).collect();
        let (mut cases, axes) = (Vec::new(), self.axes());
        for test in self.named_programs().unwrap_or_else(usual) {
            let settings = axes.as_ref().map_or(vec![Setting::new()], |axes| axes.settings(&test));
            if settings.is_empty() {
                notes.push(format!(
                    "{test} was not run: every setting has Tree, which is for all-reduce only."
                ));
            }
            cases.extend(iproduct!(settings, data_types).map(|(setting, kind)| case(&test, kind, setting)));
        }
        if !cases.is_empty() && self.is_between_nodes() {
            cases.insert(0, case(TRANSPORT, &data_types[0], Setting::new()));
        }
        cases
    }

    /// Those of each node that Slurm gave the job.
    fn given_gpus(&self) -> Option<u32> {
        self.allocation.map(|job| job.gpus_per_node).filter(|&given| given > 0)
    }

    /// The GPUs of each node that the config asks for. The allocation decides; a config that disagrees is refused.
    fn configured_gpus(&self, notes: &mut Vec<String>) -> Result<Option<u32>> {
        let (config, file) = (self.config, self.flags.common.run.config.clone().unwrap_or_default());
        let (file, mut local) = (file.display(), config.local_ranks);
        // CVS's pairwise suite takes its nodes from the cluster too, whatever the config says.
        if self.is_between_nodes() && !self.flags.pairwise {
            let nodes = self.allocation.map_or(1, |job| job.all_nodes().len() as u32);
            if let Some(asked) = config.nodes.filter(|&asked| asked != nodes) {
                let fix =
                    if asked == 1 { "run rccl_singlenode".into() } else { format!("submit with -N{asked}") };
                bail!(
                    "{file}: no_of_nodes is {asked}, and the allocation has {nodes} nodes; {fix}, or remove the key"
                );
            }
            if let Some(global) = config.global_ranks {
                let each = *local.get_or_insert((global / nodes).max(1));
                ensure!(
                    each.checked_mul(nodes) == Some(global),
                    "{file}: no_of_global_ranks is {global}, and {nodes} nodes of {each} ranks make {}; correct it, or remove the key",
                    each.saturating_mul(nodes)
                );
            }
        } else if let Some(asked) = config.nodes.filter(|&asked| asked > 1 && !self.flags.pairwise) {
            notes.push(format!(
                "{file}: no_of_nodes is {asked}, but each node ran alone, so no network was tested."
            ));
        }
        let gpus = local.map(|local| local.saturating_mul(config.options.gpus_per_process));
        if let Some((gpus, given)) = gpus.zip(self.given_gpus()).filter(|(gpus, given)| gpus > given) {
            bail!(
                "{file}: its ranks need {gpus} GPUs on each node, and the job has {given}; add --gres=gpu:{gpus}, or lower no_of_local_ranks"
            );
        }
        Ok(gpus)
    }

    /// `descriptions` are those of the nodes that answered; there are none before the first snapshot.
    pub fn settings(
        &self,
        descriptions: &BTreeMap<String, Description>,
        notes: &mut Vec<String>,
    ) -> Result<Settings> {
        // The most, so that a node which has lost a GPU fails and does not shrink the test.
        let present = descriptions.values().map(|node| node.gpus).max().unwrap_or(0);
        let given = self.given_gpus();
        let configured = self.configured_gpus(notes)?;
        let gpus_per_node = configured.or(given).unwrap_or(present);
        let mut options = self.config.options.clone();
        ensure!(
            gpus_per_node.is_multiple_of(options.gpus_per_process),
            "threads_per_gpu, the GPUs of one process, is {}, and a node has {}; choose a number that divides them",
            options.gpus_per_process,
            counted(gpus_per_node as usize, "GPU")
        );
        if self.flags.pairwise {
            options.checks = options.checks.max(1);
        }
        if self.is_one_process() {
            options.gpus_per_process = gpus_per_node.max(1);
        }
        let all = present.max(given.unwrap_or(0));
        if configured.is_some() && all > gpus_per_node {
            notes.push(format!(
                "RCCL was tested on {gpus_per_node} of each node's {all} GPUs, as no_of_local_ranks says."
            ));
        }
        let groups = match self.is_between_nodes() {
            true => vec![self.nodes()],
            false => self.nodes().into_iter().map(|node| vec![node]).collect(),
        };
        let hidden_gpus = if configured.is_some() { 0 } else { present.saturating_sub(gpus_per_node) };
        let has_no_gres = self.allocation.is_some() && given.is_none();
        let mut nic_models = descriptions.values().map(|node| node.nic_model.clone());
        Ok(Settings {
            pairwise: self.flags.pairwise.then(|| self.switches(descriptions)).transpose()?,
            least_ranks: None,
            cases: self.cases(notes),
            layout: Some(Layout { groups, gpus_per_node, hidden_gpus, has_no_gres, options }),
            collects: if self.flags.pairwise { Vec::new() } else { self.collects() },
            limits: self.config.limits.clone(),
            found_nic_model: nic_models.all_equal_value().ok().flatten(),
            links: expected_links(descriptions),
            watch: self.config.watch.clone(),
        })
    }
}
