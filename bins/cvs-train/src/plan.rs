//! From the flags, the config and the nodes' GPUs to the cases of a run.

use std::path::PathBuf;

use anyhow::{Error, Result};
use clap::ValueEnum;
use cvs_launch::container::{Container, Runtime};
use cvs_launch::flags::RunFlags;
use cvs_launch::paths::{home, resolved};
use cvs_launch::supervisor::shell_line;
use cvs_launch::task::variable;
use cvs_model::secrets::{is_public, withhold};
use cvs_model::site_row::SiteRow;
use cvs_model::terminal::warn;
use cvs_model::text::read_file;
use cvs_node::child::CommandLine;
use cvs_suites::train::recipe::{self, Recipe};
use cvs_suites::train::{CONTAINER, Config, SUITE};
use itertools::Itertools;

/// What is trained, and in what.
#[derive(clap::Args)]
pub struct Choice {
    /// Cases of --list, or any of their words, such as jax or megatron_8b [default: all]
    #[arg(value_name = "CASE")]
    cases: Vec<String>,

    /// Another way to name a case
    #[arg(long = "test", value_name = "CASE", value_delimiter = ',')]
    tests: Vec<String>,

    /// The words that every case of the suite has.
    #[arg(long, hide = true, default_value = "")]
    pub within: String,

    /// The GPU's model, such as MI355X [default: that of the nodes]
    #[arg(long, value_name = "MODEL", value_parser = |model: &str| Ok::<_, String>(model.to_uppercase()))]
    pub gpu: Option<String>,

    /// The container runtime [default: the config's container_runtime, else the first that works]
    #[arg(long, env = "CVS_RUNTIME", ignore_case = true)]
    pub runtime: Option<Runtime>,

    /// A name in a registry, or a .sif or .sqsh file [default: the config's, else AMD's for the framework]
    #[arg(long)]
    pub image: Option<String>,

    /// Where images, tokenizers and scratch files are kept; all nodes must see it [default: data_cache_dir, else ~/.cache/cvs-train]
    #[arg(long, env = "CVS_CACHE", value_name = "DIR")]
    pub cache: Option<PathBuf>,
}

/// The config, if one with training in it was given, the site's rows of the catalogue and the warnings.
pub fn load(flags: &RunFlags) -> Result<(Option<Config>, Vec<SiteRow>, Vec<String>)> {
    flags
        .load_with_rows(|file: &_| Ok(Config::load(file)?.map(Some)), SUITE)
        .inspect(|(.., notes)| notes.iter().for_each(warn))
}

pub struct Request<'a> {
    pub choice: &'a Choice,
    pub config: Config,
    pub site_rows: Vec<SiteRow>,
    /// A config or a flag asks for it, so what is lacking is no reason to skip it.
    pub is_owed: bool,
    /// Those of the cases that were asked for.
    names: Vec<String>,
    /// For every GPU that the config knows.
    recipes: Vec<Recipe>,
    config_file: Option<PathBuf>,
}

impl<'a> Request<'a> {
    pub fn new(choice: &'a Choice, flags: &RunFlags, config: Option<Config>) -> Result<Request<'a>> {
        let names = [&choice.cases[..], &choice.tests].concat();
        let is_owed =
            config.is_some() || !names.is_empty() || !choice.within.is_empty() || choice.image.is_some();
        let config = config.unwrap_or_else(Config::built_in);
        let recipes = recipe::select(&config.recipes, &names, &choice.within).map_err(Error::msg)?;
        let config_file = flags.config.as_ref().map(resolved);
        let request = Request { choice, config, site_rows: Vec::new(), is_owed, names, recipes, config_file };
        let private = request.config.env_vars.iter().filter(|(name, _)| !is_public(name));
        private.for_each(|(name, value)| withhold(name, value));
        request.token().inspect(|token| withhold("HF_TOKEN", token));
        Ok(request)
    }

    /// Whether more than the preparation of the nodes was asked for.
    pub fn trains(&self, recipe: &Recipe) -> bool {
        let only_prepares = |name| recipe::words_of(name).iter().any(|word| word == CONTAINER);
        self.names.is_empty() || self.names.iter().any(|name| recipe.answers_to(name) && !only_prepares(name))
    }

    /// Each case once: as the config has it for this GPU, else for another, whose limits then do not apply.
    pub fn recipes_for(&self, gpu: Option<&str>, notes: &mut Vec<String>) -> Vec<&Recipe> {
        let case_of = |recipe: &&Recipe| (recipe.name(), recipe.variant.clone());
        let for_this_gpu = |first| {
            let mut alike = self.recipes.iter().filter(|other| case_of(other) == case_of(&first));
            alike.find(|recipe| recipe.limits.judge_model(Some(gpu.unwrap_or_default()))).unwrap_or_else(|| {
                let (name, theirs) = (first.name(), first.limits.gpu.as_deref().unwrap_or_default());
                notes.push(format!("The config has no {name} for {}. Its settings for {theirs} are used, without their limits.", gpu.unwrap_or("these nodes")));
                first
            })
        };
        self.recipes.iter().unique_by(case_of).map(for_this_gpu).collect()
    }

    pub fn cache(&self) -> PathBuf {
        let of_config = self.config.data_cache_dir.as_ref().map(|path| resolved(path).join("cvs-train"));
        self.choice.cache.as_ref().map(resolved).or(of_config).unwrap_or(home().join(".cache/cvs-train"))
    }

    pub fn given_image(&self) -> Option<&str> {
        self.choice.image.as_deref().or(self.config.image.as_deref())
    }

    pub fn runtime(&self) -> Option<Runtime> {
        self.choice.runtime.or_else(|| Runtime::from_str(self.config.container_runtime.as_ref()?, true).ok())
    }

    pub fn container(&self, recipe: &Recipe, gpu: Option<&str>) -> Container {
        let image = self.given_image().unwrap_or(recipe.usual_image(gpu.unwrap_or_default()));
        let is_a_file = image.ends_with(".sif") || image.ends_with(".sqsh");
        let text = |path: PathBuf| path.display().to_string();
        let volumes = self.config.mounts().map(|(host, inside)| (text(resolved(host)), inside));
        Container {
            runtime: self.runtime(),
            image: if is_a_file { text(resolved(image)) } else { image.into() },
            devices: self.config.devices.clone(),
            volumes: volumes.chain([(text(self.cache()), text(self.cache()))]).collect(),
            cache: self.cache(),
            private: self.config.env_vars.clone().into_iter().filter(|own| !is_public(&own.0)).collect(),
            fetched_by: self.fetch_command(recipe, gpu),
        }
    }

    /// What saves all that the recipe needs. The login node has no GPU by which to choose the image.
    fn fetch_command(&self, recipe: &Recipe, gpu: Option<&str>) -> String {
        let text = |path: &PathBuf| resolved(path).display().to_string();
        let flags = [
            ("--gpu", gpu.map(String::from)),
            ("--config", self.config_file.as_ref().map(text)),
            ("--image", self.choice.image.clone()),
            ("--cache", self.choice.cache.as_ref().map(text)),
        ];
        let given = flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        let alike = self.recipes.iter().filter(|other| other.framework == recipe.framework);
        let cases = match alike.map(|own| &own.model).all_equal() {
            true => recipe.name().rsplit_once('_').unwrap_or_default().0.into(),
            false => recipe.framework.name().to_owned(),
        };
        shell_line(&CommandLine::new(["cvs-train", "fetch", &cases]).with(given.flatten()))
    }

    pub fn tokenizer_dir(&self, name: &str) -> PathBuf {
        let fetched = self.cache().join("tokenizers").join(name.replace('/', "--"));
        if name.starts_with(['/', '~']) { resolved(name) } else { fetched }
    }

    pub fn token(&self) -> Option<String> {
        let of_file =
            self.config.hf_token_file.as_ref().and_then(|path| read_file(&resolved(path), 4096).ok());
        of_file.or(variable("HF_TOKEN"))?.split_whitespace().next().map(String::from)
    }
}
